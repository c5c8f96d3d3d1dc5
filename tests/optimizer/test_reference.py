"""The reference says what the rules' docstrings say. Run this module to rewrite it."""

import inspect
import textwrap
from pathlib import Path

from benchmarks.definitions.rule_cases import CASES
from feedline.optimizer.driver import RULES

PAGE = Path(__file__).parents[2] / "docs" / "optimizer.md"
HEADING = "\n## Rules\n"


def entry(name, rule):
    summary, *paragraphs = (" ".join(part.split()) for part in inspect.getdoc(rule).split("\n\n"))
    parts = [paragraph.split(": ", 1) for paragraph in paragraphs]
    assert [label for label, _ in parts] == ["Before", "After", "Safe"], name
    items = [f"- **{label}:** {text}" for label, text in parts]
    lines = [
        textwrap.fill(item, 100, subsequent_indent="  ", break_on_hyphens=False) for item in items
    ]
    return f"\n### `{name}`\n\n{summary}\n\n" + "\n".join(lines) + "\n"


def current_page():
    guide = PAGE.read_text().partition(HEADING)[0]
    entries = "".join(entry(name, rule) for name, rule in RULES.items())
    return f"{guide}{HEADING}\nIn the order in which they run.\n{entries}"


def test_the_reference_is_current():
    assert PAGE.read_text() == current_page(), f"run python -m {__name__}"


def test_every_rule_that_is_for_speed_has_a_benchmark():
    assert {name.partition(":")[0] for name in CASES} == set(RULES) - {"record_latencies"}


if __name__ == "__main__":
    PAGE.write_text(current_page())
