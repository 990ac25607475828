from datetime import timedelta

import pytest

from robust_agent.core import times
from tests.support.models import START


@pytest.fixture
def set_day(monkeypatch):
    """Stop the clock this many days after the logs start."""

    def set_day(days):
        monkeypatch.setattr(times, "now", lambda: times.from_datetime(START + timedelta(days=days)))

    return set_day


@pytest.fixture
def sqlite(tmp_path):
    return f"sqlite:///{tmp_path / 'test.db'}"
