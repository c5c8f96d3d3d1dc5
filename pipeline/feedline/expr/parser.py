"""Reads lambda text. It walks the syntax tree, and nothing in the text is ever run as Python."""

from __future__ import annotations

import ast
import copyreg
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from feedline.elements.tree import Tree
from feedline.elements.values import as_array, frozen
from feedline.expr import limits, semantics
from feedline.expr.builder import Builder
from feedline.expr.expression import Expr
from feedline.expr.function import Function
from feedline.expr.limits import Unsupported
from feedline.expr.semantics import Closure, Once, items_of
from feedline_wire import SpecError

Names: TypeAlias = ChainMap[str, Any]

_SYMBOLS: dict[type, str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%",
    ast.Pow: "**", ast.MatMult: "@", ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^",
    ast.LShift: "<<", ast.RShift: ">>", ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=",
    ast.Gt: ">", ast.GtE: ">=", ast.Is: "is", ast.IsNot: "is not", ast.In: "in",
    ast.NotIn: "not in", ast.USub: "-x", ast.UAdd: "+x", ast.Invert: "~x", ast.Not: "not",
}  # fmt: skip
_ONE_SIDED = object()


def parse(
    text: str, parameters: tuple[Tree, ...], constants: Mapping[str, Any] | None = None
) -> Function:
    """The function that lambda text means for arguments of these specs."""
    if len(text) > limits.TEXT_LENGTH:
        raise limits.past_limit("characters", limits.TEXT_LENGTH, "--max-function-length")
    try:
        tree = ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError) as error:
        raise SpecError(f"{text!r:.80} is not valid Python: {error}") from None
    except (RecursionError, MemoryError):
        raise limits.past_limit("levels of nesting", limits.NESTING) from None
    if not isinstance(tree, ast.Lambda):
        raise SpecError(
            f"expected a lambda such as 'lambda x: x + 1', found {text!r:.80}; "
            + semantics.NAMED_FUNCTIONS
        )
    builder = Builder()
    given = {name: frozen(as_array(value).copy()) for name, value in (constants or {}).items()}
    return builder.function(_Walker(builder).value(tree, ChainMap(given)).invoke, parameters)


def parse_spec(spec: str | Mapping[str, Any], parameters: tuple[Tree, ...]) -> Function:
    """The inverse of `Function.to_spec`."""
    if isinstance(spec, str):
        return parse(spec, parameters)
    return parse(spec["lambda"], parameters, spec["constants"])


copyreg.pickle(Function, lambda fn: (parse_spec, (fn.to_spec(), fn.parameter_specs)))


def wrong_arity(names: Sequence[str], given: int) -> SpecError:
    return SpecError(
        f"the function takes ({', '.join(names)}) but is given {given} "
        f"argument{'s' * (given != 1)}; a tuple element is unpacked, and any other is one argument"
    )


class _Walker:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._depth = 0

    def value(self, node: ast.expr | None, names: Names) -> Any:
        if node is None:
            return None
        visit = getattr(self, f"_{type(node).__name__.lower()}", None)
        if visit is None:
            raise Unsupported(f"`{ast.unparse(node):.80}` is not supported in a function")
        self._builder.spend()
        self._depth += 1
        if self._depth > limits.NESTING:
            raise limits.past_limit("levels of nesting", limits.NESTING)
        try:
            return visit(node, names)
        finally:
            self._depth -= 1

    def _values(self, nodes: Sequence[ast.expr], names: Names) -> list[Any]:
        values = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                values += items_of(self._builder, self.value(node.value, names))
            else:
                values.append(self.value(node, names))
        return values

    def _constant(self, node: ast.Constant, names: Names) -> Any:
        if isinstance(node.value, int) and node.value.bit_length() > limits.INTEGER_BITS:
            raise limits.past_limit("bits in an integer", limits.INTEGER_BITS)
        return node.value

    def _name(self, node: ast.Name, names: Names) -> Any:
        if node.id not in names:
            return semantics.resolve(node.id)
        if names[node.id] is _ONE_SIDED:
            raise Unsupported(f"{node.id} is set on one side of a condition and used outside it")
        return names[node.id]

    def _namedexpr(self, node: ast.NamedExpr, names: Names) -> Any:
        # As in Python, the name belongs to the lambda, not to a comprehension inside it.
        scope = next(scope for scope in names.maps if not isinstance(scope, _LoopNames))
        scope[node.target.id] = value = self.value(node.value, names)
        return value

    def _tuple(self, node: ast.Tuple, names: Names) -> Any:
        return tuple(self._values(node.elts, names))

    def _list(self, node: ast.List, names: Names) -> Any:
        return self._values(node.elts, names)

    def _set(self, node: ast.Set, names: Names) -> Any:
        return self._builder.call("set", self._values(node.elts, names))

    def _dict(self, node: ast.Dict, names: Names) -> Any:
        built = {}
        for key, item in zip(node.keys, node.values, strict=True):
            if key is None:
                built.update(self._mapping(item, names))
            else:
                built[semantics.as_key(self._builder, self.value(key, names))] = self.value(
                    item, names
                )
        return built

    def _mapping(self, node: ast.expr, names: Names) -> dict[Any, Any]:
        if not isinstance(value := self.value(node, names), dict):
            raise SpecError(f"`**{ast.unparse(node):.80}` needs a dict")
        self._builder.spend_on(len(value))
        return value

    def _slice(self, node: ast.Slice, names: Names) -> Any:
        return slice(*(self.value(part, names) for part in (node.lower, node.upper, node.step)))

    def _subscript(self, node: ast.Subscript, names: Names) -> Any:
        value = self.value(node.value, names)
        return semantics.subscript(self._builder, value, self.value(node.slice, names))

    def _attribute(self, node: ast.Attribute, names: Names) -> Any:
        return semantics.attribute(self._builder, self.value(node.value, names), node.attr)

    def _call(self, node: ast.Call, names: Names) -> Any:
        callee, args, kwargs = self.value(node.func, names), self._values(node.args, names), {}
        for keyword in node.keywords:
            if keyword.arg is None:
                kwargs.update({str(k): v for k, v in self._mapping(keyword.value, names).items()})
            else:
                kwargs[keyword.arg] = self.value(keyword.value, names)
        return semantics.call(self._builder, callee, args, kwargs)

    def _unaryop(self, node: ast.UnaryOp, names: Names) -> Any:
        operand = self.value(node.operand, names)
        if isinstance(node.op, ast.USub) and type(operand) in (int, float):
            return -operand
        return self._builder.call(_SYMBOLS[type(node.op)], operand)

    def _binop(self, node: ast.BinOp, names: Names) -> Any:
        chain = [node]  # a long sum is no deep nesting
        while isinstance(chain[-1].left, ast.BinOp):
            chain.append(chain[-1].left)
        value = self.value(chain[-1].left, names)
        for link in reversed(chain):
            right = self.value(link.right, names)
            value = semantics.operate(self._builder, _SYMBOLS[type(link.op)], value, right)
        return value

    def _choose(self, condition: Any, then: Any, otherwise: Any, names: Names) -> Any:
        condition = self._builder.truth(condition)
        if not isinstance(condition, Expr):
            return then() if condition else otherwise()
        scope = next(scope for scope in names.maps if not isinstance(scope, _LoopNames))
        self._builder.spend_on(len(scope))
        before, changed = dict(scope), set[str]()

        def apart(side: Any) -> Any:
            value = side()
            changed.update(k for k, v in scope.items() if before.get(k, _ONE_SIDED) is not v)
            scope.update(dict.fromkeys(changed, _ONE_SIDED) | before)
            return value

        value = self._builder.choose(condition, lambda: apart(then), lambda: apart(otherwise))
        scope.update(dict.fromkeys(changed, _ONE_SIDED))
        return value

    def _ifexp(self, node: ast.IfExp, names: Names) -> Any:
        sides = [lambda side=side: self.value(side, names) for side in (node.body, node.orelse)]
        test = node.test
        while isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            test, sides = test.operand, sides[::-1]
        return self._choose(self._condition(test, names), sides[0], sides[1], names)

    def _condition(self, node: ast.expr, names: Names) -> Any:
        if isinstance(node, ast.BoolOp):
            return self._boolop(node, names, as_truth=True)
        return self._builder.truth(self.value(node, names))

    def _boolop(self, node: ast.BoolOp, names: Names, as_truth: bool = False) -> Any:
        read = self._condition if as_truth else self.value
        value = read(node.values[0], names)
        for operand in node.values[1:]:
            sides = [lambda o=operand: read(o, names), lambda v=value: v]
            then, otherwise = sides if isinstance(node.op, ast.And) else sides[::-1]
            value = self._choose(value, then, otherwise, names)
        return value

    def _compare(self, node: ast.Compare, names: Names) -> Any:
        def rest(left: Any, link: int) -> Any:
            right = self.value(node.comparators[link], names)
            holds = semantics.operate(self._builder, _SYMBOLS[type(node.ops[link])], left, right)
            if link + 1 == len(node.ops):
                return holds
            return self._choose(holds, lambda: rest(right, link + 1), lambda: holds, names)

        return rest(self.value(node.left, names), 0)

    def _joinedstr(self, node: ast.JoinedStr, names: Names) -> Any:
        return self._builder.call("str.join", "", self._values(node.values, names))

    def _formattedvalue(self, node: ast.FormattedValue, names: Names) -> Any:
        value = self.value(node.value, names)
        if node.conversion not in (-1, ord("s")):
            raise Unsupported("!r and !a are not supported in an f-string")
        value = value if node.conversion == -1 else self._builder.call("str", value)
        return self._builder.call("format", value, self.value(node.format_spec, names) or "")

    def _turns(self, loops: Sequence[ast.comprehension], names: Names) -> Iterator[Names]:
        if not loops:
            yield names
            return
        for item in items_of(self._builder, self.value(loops[0].iter, names)):
            self._assign(loops[0].target, item, names)
            if all(self._passes(test, names) for test in loops[0].ifs):
                yield from self._turns(loops[1:], names)

    def _passes(self, test: ast.expr, names: Names) -> bool:
        if isinstance(passes := self._condition(test, names), Expr):
            raise Unsupported(
                "the `if` of a comprehension cannot depend on the element; index with a mask"
            )
        return bool(passes)

    def _assign(self, target: ast.expr, value: Any, names: Names) -> None:
        self._builder.spend()
        if isinstance(target, ast.Starred):
            self._assign(target.value, value, names)
        elif isinstance(target, ast.Name):
            names[target.id] = value
        elif isinstance(target, ast.Tuple | ast.List):
            stars = (i for i, part in enumerate(target.elts) if isinstance(part, ast.Starred))
            items = semantics.unpack(self._builder, value, len(target.elts), next(stars, None))
            for part, item in zip(target.elts, items, strict=True):
                self._assign(part, item, names)
        else:
            raise Unsupported(f"a loop cannot assign to `{ast.unparse(target):.80}`")

    def _listcomp(self, node: ast.ListComp | ast.GeneratorExp, names: Names) -> Any:
        turns = self._turns(node.generators, names.new_child(_LoopNames()))
        return [self.value(node.elt, turn) for turn in turns]

    def _generatorexp(self, node: ast.GeneratorExp, names: Names) -> Any:
        return Once(lambda: self._listcomp(node, names))

    def _dictcomp(self, node: ast.DictComp, names: Names) -> Any:
        turns = self._turns(node.generators, names.new_child(_LoopNames()))
        return {
            semantics.as_key(self._builder, self.value(node.key, turn)): self.value(
                node.value, turn
            )
            for turn in turns
        }

    def _lambda(self, node: ast.Lambda, names: Names) -> Closure:
        signature = node.args
        if signature.kwonlyargs or signature.kwarg:
            raise Unsupported("a lambda takes positional arguments only")
        taken = [arg.arg for arg in (*signature.posonlyargs, *signature.args)]
        defaults = dict(
            zip(taken[::-1], self._values(signature.defaults, names)[::-1], strict=False)
        )

        def invoke(*args: Any, **kwargs: Any) -> Any:
            bound = defaults | dict(zip(taken, args, strict=False)) | kwargs
            if bound.keys() != set(taken) or (len(args) > len(taken) and not signature.vararg):
                raise wrong_arity(taken, len(args) + len(kwargs))
            if signature.vararg:
                bound[signature.vararg.arg] = args[len(taken) :]
            return self.value(node.body, names.new_child(bound))

        return Closure(invoke)


class _LoopNames(dict[str, Any]):
    """The targets of a comprehension."""
