from datetime import datetime

import pytest
from msgspec.structs import replace

from robust_agent.readers.files import translated
from robust_agent.readers.files.reader import sources
from robust_agent.records.clean import clean_predictions
from tests.records.helpers import REGRESSION


@pytest.fixture
def moments(tmp_path, monkeypatch):
    """Each row is a chunk of its own, so the row that settles the order comes after others were due."""
    monkeypatch.setattr(translated, "_ROWS", 1)

    def moments(dates, header="timestamp", **settings):
        model, path = replace(REGRESSION, **settings), tmp_path / "log.csv"
        path.write_text(f"prediction,{header}\n" + "".join(f"1,{date}\n" for date in dates))
        found = []
        for chunk in translated.chunks_of(sources([path])[0], model):
            cleaned = clean_predictions(chunk.frame, model, now=0)
            found += cleaned.rows["timestamp"].cast(datetime).to_list()
            found += [reject.reason for reject in cleaned.rejects]
        return found

    return moments


@pytest.mark.parametrize(
    "dates",
    [
        ["01/09/2026 14:00", "2026-09-05", "13/09/2026"],
        ["9/1/2026 2:00 PM", "2026-09-05", "9/13/2026"],
        ["01-09-2026T14:00:00Z", "05-09-2026", "13-09-2026"],
    ],
)
def test_one_day_past_the_twelfth_settles_every_row(moments, dates):
    expected = [datetime(2026, 9, 1, 14), datetime(2026, 9, 5), datetime(2026, 9, 13)]
    assert moments(dates) == expected
    assert moments(dates, "Logged At", columns={"timestamp": "logged_at"}) == expected


@pytest.mark.parametrize("dates", [["01/09/2026", "02/09/2026"], ["13/09/2026", "09/14/2026"]])
def test_a_file_that_shows_neither_order_or_both_is_not_guessed(moments, dates):
    assert ["ambiguous" in reason for reason in moments(dates)] == [True, True]


def test_a_stated_format_is_not_overruled(moments):
    first, second = moments(["01/09/2026", "13/09/2026"], time_format="%m/%d/%Y")
    assert first == datetime(2026, 1, 9) and "does not fit" in second
