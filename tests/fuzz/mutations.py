"""Ways to spoil a JSON value, lambda text or bytes."""

import copy
import re

from feedline.expr.primitive import FUNCTIONS

NUMBERS = [0, 1, -1, 2, 3, 7, 255, 10**4, 10**6, 10**8, 2**31, 10**10, 2**62, 2**63 - 1, -(2**63)]
ODD = [
    *(
        None,
        True,
        0.5,
        -0.0,
        1e308,
        2**64 - 1,
        "",
        "a",
        "auto",
        "\0",
        "é" * 300,
        "../..",
        "*",
        "**",
    ),
    *("int8", "object", "V0", "U9999999", "(9,9)f8", "lambda: 0", "lambda *x: x", "(a+)+$"),
    *([], {}, [[]], [None], [-1], [0, 0], [2**40, 2**40], [[1], [2, 3]], {"a": {}}, {"steps": []}),
    *({"$tuple": []}, {"$bytes": "!"}, {"$bytes": ""}, {"$dict": 1}, {"$ragged": [[1], [0, 9]]}),
    {"$array": [], "dtype": "int8", "shape": [0, 2**40]},
    {"$array": {"$bytes": "AAAAAAAAAAA="}, "dtype": "object"},
    {"$sparse": [[[5]], [1], [2**40]]},
    {"call": "os:getpid"},
    {"steps": [{"op": "range", "stop": 2**62}]},
]
_ATOMS = [
    *("x", "x", "x", "x[0]", "x[::-1]", "x.shape", "len(x)", "[x, x]", "(x,)", "{'a': x}", "..."),
    *("None", "True", "0.5", "1e308", "1j", "''", "'a'", "b'\\xff'", "'%s{}'", "()", "[]", "np"),
    *("np.int8", "np.arange(3)", "np.ones((2, 2))", "np.zeros(0)", "(10**5, 10**5)", "(-1, 2)"),
    *("Dataset.range(3)", "(lambda y: y)", "range(10**9)", "x.__class__", "__import__"),
    *map(str, NUMBERS),
]
_OPERATORS = "+ - * / // % ** @ & | << >> == < in and or"
_FORMS = [
    *(f"({{}} {symbol} {{}})" for symbol in _OPERATORS.split()),
    *("(-{})", "(not {})", "{}[{}]", "{}[{}:{}]", "({} if {} else {})", "[{} for x in {}]"),
    *("(y := {})", "[*{}]", "{{**{}}}", "f'{{{}:{{{}}}}}'", "(lambda x: {})({})", "{}({})"),
]
_TOKEN = re.compile(r"\w+|\W")


def expression(rng, depth=2):
    if not depth or rng.random() < 0.15:
        return rng.choice(_ATOMS)
    parts = [expression(rng, rng.randrange(depth)) for _ in range(3)]
    if rng.random() < 0.3:
        return rng.choice(_FORMS).format(*parts)
    name = rng.choice([name for name in sorted(FUNCTIONS) if name[0].isalpha()])
    owner, _, method = name.partition(".")
    if method and owner not in ("np", "fl", "Dataset"):
        name = f"({rng.choice(['x', parts[2]])}).{method}"
    keyword = rng.choice(["", "", "", "", "axis=", "dtype=", "size="])
    given = parts[: rng.randrange(3)]
    return (
        f"{name}({', '.join([*given, keyword + rng.choice(_ATOMS)][: rng.choice([1, 2, 3, 3])])})"
    )


def spoiled_text(rng, text):
    tokens = _TOKEN.findall(text) or [""]
    at = rng.randrange(len(tokens))
    tokens[at] = rng.choice(["", tokens[at] * 500, rng.choice(tokens), expression(rng, 1)])
    return "".join(tokens)


def spoiled(rng, value):
    """A copy with one part replaced, removed or repeated."""
    root = [copy.deepcopy(value)]
    holder, key = rng.choice(list(_places(root)))
    old, chance = holder[key], rng.random()
    if type(old) is int and chance < 0.8:
        holder[key] = rng.choice([*NUMBERS, old + 1, old - 1])
    elif type(old) is str and chance < 0.6:
        holder[key] = spoiled_text(rng, old)
    elif type(old) is list and chance < 0.3:
        holder[key] = old * 2
    elif holder is not root and chance > 0.9:
        del holder[key]
    else:
        holder[key] = rng.choice([*ODD, *NUMBERS])
    return root[0]


def _places(holder):
    for key in list(holder) if isinstance(holder, dict) else range(len(holder)):
        if key != "op":
            yield holder, key
        if isinstance(holder[key], list | dict):
            yield from _places(holder[key])


def spoiled_bytes(rng, data):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data) + 1)
        new = rng.choice(
            [b"", b"\0", b"\xff\xff\xff\xff", b"\xdd", b"\x91" * 2000, rng.randbytes(1)]
        )
        data[at : at + rng.choice([0, len(new), len(new), 9])] = new
    return bytes(data)
