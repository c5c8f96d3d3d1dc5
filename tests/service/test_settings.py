"""The manual's table follows from `Settings`. `python -m tests.service.test_settings` writes it."""

import re

import pytest

import feedline_service
from feedline_service.flags import flags_of, spelled
from feedline_service.settings import Settings
from feedline_wire import SpecError
from tests.support.servers import ROOT

PAGE = ROOT / "docs" / "serving.md"
HEAD = "| Flag of `serve` | Default | Meaning |\n|---|---|---|\n"


def page_with_todays_table():
    rows = [
        f"| `{f'{spelled(flag.name)} {flag.value}'.strip()}` | {flag.default} | {flag.meaning} |\n"
        for flag in flags_of(Settings)
    ]
    before, after = re.split(rf"{re.escape(HEAD)}(?:\|.*\n)*", PAGE.read_text())
    return before + HEAD + "".join(rows) + after


def test_the_manual_lists_every_flag():
    assert PAGE.read_text() == page_with_todays_table()


def test_a_misspelt_setting_is_refused():
    with pytest.raises(SpecError, match="no setting 'idle'"), feedline_service.serve(idle=1):
        pass


if __name__ == "__main__":
    PAGE.write_text(page_with_todays_table())
