"""The reference follows from the declarations; `python -m tests.docs.test_reference` writes it."""

import inspect
import re
from collections import defaultdict
from dataclasses import MISSING
from keyword import iskeyword
from pathlib import Path

import numpy as np

import feedline  # noqa: F401  # importing registers the operators and functions
from feedline.expr.primitive import ATTRIBUTES, CONSTANTS, DTYPES, FUNCTIONS, OBJECTS, Primitive
from feedline.graph.node import OPERATORS, Transform

PAGE = Path(__file__).parents[2] / "docs" / "reference.md"
OPENING = """\
# Reference

Every operator and function, with its arguments. The guides are [Operators](operators.md) and
[Functions](functions.md). This page is generated: `python -m tests.docs.test_reference`.

## Operators

Each is a `Dataset` method, and in a spec the `op` of a step whose other keys are these arguments.
Each also takes `name`."""
FAMILIES = ("random", "image", "text", "audio")
OTHERS = {
    "Builtins": [""],
    "`math`": ["math"],
    "Methods of strings": ["str"],
    "Other methods and constructors": ["dict", "list", "tuple", "sparse", "fl"],
}


def table(headings, rows):
    escaped = ([cell.replace("|", r"\|") for cell in row] for row in rows)
    lines = [headings, ["---"] * len(headings), *escaped]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def listed(names):
    return ", ".join(f"`{name}`" for name in sorted(names))


def summary_of(documented):
    return " ".join(inspect.getdoc(documented).partition("\n\n")[0].split())


def call_text(name, defaults, absent):
    def shown(default):
        return default.__name__ if isinstance(default, type) else repr(default)

    given = (key if value is absent else f"{key}={shown(value)}" for key, value in defaults.items())
    return f"`{name}({', '.join(given)})`"


def operator_rows(follows):
    for op, kind in sorted(OPERATORS.items()):
        if issubclass(kind, Transform) == follows:
            defaults = {key: f.default for key, f in kind.declared().items() if key != "name"}
            yield call_text(op, defaults, MISSING), summary_of(kind)


def own_function_rows(family):
    for name, function in sorted(OBJECTS.values(), key=lambda pair: pair[0]):
        if name.startswith(f"fl.{family}."):
            defaults = {key: p.default for key, p in inspect.signature(function).parameters.items()}
            short = name.rpartition(".")[2]
            yield call_text(short, defaults, inspect.Parameter.empty), summary_of(function)


def entries_of(owner):
    """By their names after the owner's. Syntax, such as `+`, and whole families are left out."""
    for name, entry in FUNCTIONS.items():
        first, short = name.split(".", 1) if "." in name else ("", name)
        is_family = first == "fl" and "." in short
        if first == owner and short[0].isalpha() and not iskeyword(short) and not is_family:
            yield short, entry


def options_of(entry):
    signature = entry.signature if isinstance(entry, Primitive) else inspect.signature(entry)
    parameters = signature.parameters.values()
    optional = [f"`{p.name}`" for p in parameters if p.default is not p.empty]
    passes_on = any(p.kind is p.VAR_KEYWORD for p in parameters)
    return ", ".join(optional + ["..."] * passes_on)


def numpy_rows(owner):
    """Which ufuncs there are depends on NumPy's release, so they are not named."""
    groups = defaultdict(list)
    for name, entry in entries_of(owner):
        if owner != "np" or not isinstance(getattr(np, name, None), np.ufunc):
            groups["" if f"np.{name}" in DTYPES else options_of(entry)].append(name)
    return sorted((listed(names), options) for options, names in groups.items())


def other_rows():
    for kind, owners in OTHERS.items():
        qualified = len(owners) > 1
        names = (f"{o}.{name}" if qualified else name for o in owners for name, _ in entries_of(o))
        yield kind, listed(names)
    yield from [("Attributes", listed(ATTRIBUTES)), ("Constants", listed(CONSTANTS))]


def sections():
    yield OPENING
    for title, follows in (("Sources", False), ("Transformations", True)):
        yield f"### {title}"
        yield table(["Operator", "Meaning"], operator_rows(follows))
    yield "## Feedline's functions"
    for family in FAMILIES:
        yield f"### `fl.{family}`"
        yield table(["Function", "Meaning"], own_function_rows(family))
    yield "## NumPy"
    yield (
        "They mean what they mean in NumPy, and take these of their optional arguments; `...` "
        "stands\nfor further ones. Every ufunc with one result works too, with `dtype`."
    )
    yield table(["`np.`", "Optional arguments"], numpy_rows("np"))
    yield table(["Methods of arrays", "Optional arguments"], numpy_rows("array"))
    yield "## Python"
    yield table(["Kind", "Names"], other_rows())


def todays_page():
    return "\n\n".join(sections()) + "\n"


def test_the_reference_is_current():
    assert PAGE.read_text(encoding="utf-8") == todays_page(), (
        "run python -m tests.docs.test_reference"
    )


def test_no_family_of_functions_is_left_out():
    owners = {name.partition(".")[0] for name in FUNCTIONS if "." in name}
    # The last three are the operators, and indexing a constant table.
    rest = {"np", "array", "Dataset", "dataset", "table"}
    assert owners - rest <= {owner for each in OTHERS.values() for owner in each}
    families = {name.split(".")[1] for name in FUNCTIONS if re.fullmatch(r"fl\.\w+\.\w+", name)}
    assert families == set(FAMILIES)


if __name__ == "__main__":
    PAGE.write_text(todays_page(), encoding="utf-8")
