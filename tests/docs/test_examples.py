"""The docs' examples that check their own results are run, and their links lead somewhere."""

import re
from pathlib import Path

import pytest

import feedline as fl
from feedline.graph.node import OPERATORS

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {
    f"{page.name}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    if "import feedline as fl" in code and "\nassert " in code
}


@pytest.mark.parametrize("code", EXAMPLES.values(), ids=EXAMPLES)
def test_an_example_holds(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code, {"__name__": "example"})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_pages_and_headings(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings
            ]


def test_every_operator_and_every_page_is_mentioned():
    manual = "".join(page.read_text() for page in PAGES)
    assert [op for op in OPERATORS if not re.search(rf"[`.]{op}[`(]", manual)] == []
    assert [
        page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()
    ] == []


def test_the_public_names():
    errors = {
        "Access",
        "Auth",
        "Checkpoint",
        "Data",
        "Feedline",
        "NotFound",
        "Run",
        "Spec",
        "TooLarge",
        "Transport",
    }
    specs = {"Array", "Dataset", "Ragged", "Sparse"}
    assert set(fl.__all__) == {
        *(f"{kind}Error" for kind in errors),
        *(f"{kind}Spec" for kind in specs),
        *("Dataset", "DatasetIterator", "Ragged", "Sparse", "INFINITE", "UNKNOWN", "function"),
        *("audio", "image", "make_csv_dataset", "random", "text", "StatsAggregator"),
    }
