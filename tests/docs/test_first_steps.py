"""The tutorial's blocks build on each other, so they run in order and in one namespace."""

import re
import subprocess

from tests.support.servers import COMMAND, ROOT

PAGE = (ROOT / "docs" / "first-steps.md").read_text()


def test_the_tutorial_runs_and_peek_prints_what_it_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)), {"__name__": "tutorial"})

    arguments, shown = re.search(r"\$ feedline (.*?)\n(.*?)```", PAGE, re.DOTALL).groups()
    printed = subprocess.check_output([*COMMAND, *arguments.split()], text=True)
    assert shown.strip(".\n") in printed
