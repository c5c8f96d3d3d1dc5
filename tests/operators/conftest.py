import gc

import pytest

from feedline.runtime.budget import BUDGET


@pytest.fixture
def small_budget(monkeypatch):
    """Leaves room for 2 MB beside what other tests' datasets still hold."""
    gc.collect()
    monkeypatch.setattr(BUDGET, "limit", BUDGET.held + 2_000_000)
