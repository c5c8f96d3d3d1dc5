"""The flags' tables follow from `Settings`. `python -m tests.service.test_settings` writes them."""

import re

import pytest

import feedline_service
from feedline_service.flags import flags_of, spelled
from feedline_service.limits import Limits
from feedline_service.settings import Settings
from feedline_wire import SpecError
from tests.support.servers import ROOT

SERVING, LIMITS = PAGES = ROOT / "docs" / "serving.md", ROOT / "docs" / "limits.md"
HEAD = "| Flag of `serve` | Default | Meaning |\n|---|---|---|\n"


def with_todays_table(page):
    rows = [
        f"| `{spelled(flag.name)} {flag.value}` | {flag.default} | {flag.meaning} |\n"
        for flag in flags_of(Settings)
        if page == (LIMITS if flag.name in Limits.model_fields else SERVING)
    ]
    before, after = re.split(rf"{re.escape(HEAD)}(?:\|.*\n)*", page.read_text())
    return before + HEAD + "".join(rows) + after


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manual_lists_every_flag(page):
    assert page.read_text() == with_todays_table(page)


def test_a_misspelt_setting_is_refused():
    with pytest.raises(SpecError, match="no setting 'idle'"), feedline_service.serve(idle=1):
        pass


if __name__ == "__main__":
    for each in PAGES:
        each.write_text(with_todays_table(each))
