import pytest

from tests.sections.trials.field import Field


@pytest.fixture
def open_field(tmp_path, monkeypatch):
    # Drift has no say in a trial, and its detectors would take a quarter of the time.
    monkeypatch.setattr("robust_agent.pipeline.catch_up.watch", lambda _: None)
    opened = []

    def open_field(model=None, database=None):
        opened.append(Field(tmp_path, model, database))
        return opened[-1]

    yield open_field
    for field in opened:
        field.agent.close()


@pytest.fixture
def field(open_field):
    return open_field()
