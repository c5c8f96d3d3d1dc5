import hashlib
import reprlib
from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeAlias

from feedline.elements.spec import ArraySpec, Typed
from feedline.elements.tree import leaves
from feedline.expr.blockwise import BlockProgram
from feedline.expr.expression import KEY, Call, Expr, Pick, Region
from feedline.expr.function import Function
from feedline.expr.primitive import Effort
from feedline.expr.printer import Printer
from feedline.expr.shortcut import Shortcut, runs_of
from feedline.graph.costly import CostlyWork, Source
from feedline.graph.fingerprint import digest
from feedline.graph.node import Node
from feedline.operators.inserted import SharingFilter
from feedline.operators.mapping import Filter, Map
from feedline.operators.sequencing import Repeat
from feedline.optimizer.setting import Setting
from feedline.python.binding import Bound
from feedline.python.cached import CachedOpaque
from feedline.python.opaque import Opaque
from feedline.sources.reader import FileSource

_Calling: TypeAlias = Map | Filter | SharingFilter

_SHRINKING = {f"fl.image.{name}" for name in ("crop", "center_crop", "to_gray")}
_KEEPS_ITS_INPUT = ("cache", "snapshot")

_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = 1000


def cache_costly_results(root: Node, setting: Setting) -> Node | None:
    """Keeps the results of costly pure work in memory, for later epochs and other pipelines.

    Before: a map or filter that decodes, resizes, tokenizes or computes a spectrum, or whose Python
    function is declared pure, and which no `cache` or `snapshot` follows.

    After: that part of the function first looks for its result in the automatic cache.

    Safe: the part holds no random draw and reads none, and a result is found by a digest of the
    part and of its input. Failures are not kept. The option `auto_cache` turns the rule off.
    """
    if not setting.is_root or not setting.options.auto_cache:
        return None
    nodes = list(root.walk())
    in_epochs = _in_epochs(nodes)
    run_once = _with_upstream(nodes, {node for node in nodes if node.op in _KEEPS_ITS_INPUT})
    made: dict[Node, Node] = {}
    origins: dict[Node, tuple[Node, ...]] = {}
    source_of = cache(_source)
    for node in nodes:
        made[node] = node.map_inputs(made.__getitem__)
        upstream = (origin for each in node.inputs for origin in origins[each])
        origins[node] = tuple(dict.fromkeys(upstream)) or (node,)
        if isinstance(node, _Calling) and node not in run_once:
            source = partial(source_of, origins[node], node in in_epochs, setting.is_nested)
            if fn := _cached(node, source):
                made[node] = made[node].copy(fn=fn)
    return None if made[root] is root else made[root]


def _in_epochs(nodes: list[Node]) -> set[Node]:
    """The steps with a repeat before or after them, or a shuffle if the pipeline also augments."""
    augments = any(isinstance(node, Map) and node.is_random for node in nodes)
    found = set[Node]()
    for node in nodes:
        repeats = isinstance(node, Repeat) and node.count not in (0, 1)
        if repeats or (augments and node.only_reorders) or found.intersection(node.inputs):
            found.add(node)
    return _with_upstream(nodes, found)


def _with_upstream(nodes: list[Node], found: set[Node]) -> set[Node]:
    for node in reversed(nodes):
        if node in found:
            found.update(node.inputs)
    return found


def _cached(node: _Calling, source: Callable[[], Source]) -> Bound | None:
    if isinstance(fn := node.fn, Opaque):
        are_values = _are_values(leaves(node.input.spec)) and _are_values(leaves(fn.spec))
        if fn.is_random or isinstance(fn, CachedOpaque) or not are_values:
            return None
        return CachedOpaque(fn, node.input.spec, source())
    if fn.effort < Effort.CACHED or any(isinstance(s, Shortcut) for s in fn.stand_ins.values()):
        return None
    shortcuts = {}
    for run in _costly_runs(fn):
        lean = whole = BlockProgram(run, run.captured, fn.stand_ins)
        if run.outputs in fn.stand_ins:
            others = {old: new for old, new in fn.stand_ins.items() if old is not run.outputs}
            whole = BlockProgram(run, run.captured, others)
        work = CostlyWork(_function(run), source(), whole, lean)
        shortcuts[run.outputs] = Shortcut(run, work)
    return fn.with_stand_ins(shortcuts) if shortcuts else None


def _are_values(specs: list[Any]) -> bool:
    return bool(specs) and all(isinstance(spec, Typed) for spec in specs)


def _calls(statement: Expr) -> list[Call]:
    """Those that make a statement's value, on either side of a branch."""
    sides = (statement.choice if isinstance(statement, Pick) else statement).regions
    found = [statement, *(inner for side in sides for inner in side.walk())]
    return [each for each in found if isinstance(each, Call)]


def _is_costly(statement: Expr) -> bool:
    return any(call.primitive.effort >= Effort.CACHED for call in _calls(statement))


def _costly_runs(fn: Function) -> list[Region]:
    drawn: set[Expr] = {KEY}
    for statement in fn.region.statements:
        if not drawn.isdisjoint(statement.inputs):
            drawn.add(statement)

    def may_end(statement: Expr) -> bool:
        shrinks = any(call.primitive.name in _SHRINKING for call in _calls(statement))
        return type(statement.spec) is ArraySpec and (shrinks or _is_costly(statement))

    def may_join(statement: Expr) -> bool:
        return statement not in drawn and not any(call.regions for call in _calls(statement))

    return [
        run
        for run in runs_of(fn.region, may_end, may_join)
        if any(map(_is_costly, run.statements))
        and _are_values([expr.spec for expr in run.captured])
    ]


def _function(run: Region) -> str:
    printer = Printer()
    text = printer.function(run.captured, run)
    constants = [
        [str(array.dtype), array.shape, _contents(array)] for array in printer.constants.values()
    ]
    specs = [[type(expr.spec).__name__, repr(expr.spec)] for expr in run.captured]
    return digest([text, constants, specs])


def _contents(array: Any) -> Any:
    return array.tolist() if array.dtype.hasobject else hashlib.sha256(array.tobytes()).digest()


def _source(sources: tuple[Node, ...], expects_epochs: bool, is_nested: bool) -> Source:
    if is_nested:  # the many datasets of one step are all one source
        return Source("nested")
    name = digest([[each.op, *map(_BRIEF.repr, each.arguments().values())] for each in sources])
    files = [each.listing.sizes if isinstance(each, FileSource) else () for each in sources]
    rows = sum(max(each.cardinality, 0) for each in sources)
    return Source(name, expects_epochs, rows, sum(map(sum, files)))
