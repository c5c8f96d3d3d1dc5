"""The tutorial's blocks build on each other, so they run in order and in one namespace."""

import re

from tests.support.servers import ROOT

PAGE = (ROOT / "docs" / "first-steps.md").read_text()


def test_the_tutorial_runs_and_peek_prints_what_it_shows(feedline):
    exec("".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)), {"__name__": "tutorial"})

    arguments, shown = re.search(r"\$ feedline (.*?)\n(.*?)```", PAGE, re.DOTALL).groups()
    assert shown.strip(".\n") in feedline(*arguments.split())
