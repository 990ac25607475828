from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from robust_agent.core.times import from_datetime
from tests.records.helpers import NOW, column

MOMENT = datetime(2026, 1, 3, 14, 30, tzinfo=UTC)
INSTANT = from_datetime(MOMENT)
SECONDS = INSTANT // 10**6
SPELLINGS = [
    "2026-01-03T14:30:00Z",
    "2026-01-03 14:30:00",
    "2026-01-03T14:30:00.000000000+00:00",
    "2026-01-03T20:00:00+05:30",
    "2026-01-03 09:30:00-05",
    "2026-01-03 15:30:00 +0100",
    " 2026-01-03 14:30 UTC ",
    "2026/01/03 14:30",
    "20260103T143000Z",
    "20260103143000",
    "3 Jan 2026 14:30",
    "03-Jan-26 2:30 PM",
    "January 3rd, 2026 at 2:30 p.m.",
    "Sat, 03 Jan 2026 14:30:00 GMT",
    "03.01.2026 14:30:00",
    str(SECONDS),
    f"{SECONDS}.0",
    f"{SECONDS}000000000",
]


def read(values, **settings):
    return column("timestamp", values, **settings)


@pytest.mark.parametrize("text", SPELLINGS)
def test_each_spelling(text):
    assert read([text]) == [INSTANT]


@pytest.mark.parametrize("first", [0, 1, 2, 10])
def test_spellings_mixed_in_one_column(first):
    assert read([SPELLINGS[first], *SPELLINGS]) == [INSTANT] * (len(SPELLINGS) + 1)


def test_epochs_in_any_unit_ignore_the_model_s_zone():
    exact = [SECONDS, SECONDS * 10**3, SECONDS * 10**6, SECONDS * 10**9 + 1999, None]
    assert read(exact, timezone="Asia/Tokyo") == [INSTANT, INSTANT, INSTANT, INSTANT + 1, NOW]
    assert read([SECONDS + 0.25, SECONDS * 1e3]) == [INSTANT + 250_000, INSTANT]


def test_typed_times():
    assert read(pl.Series([MOMENT]).dt.convert_time_zone("Asia/Tokyo").dt.cast_time_unit("ns")) == [INSTANT]
    assert read([datetime(2026, 1, 3, 23, 30)], timezone="Asia/Tokyo") == [INSTANT]
    assert read([date(2026, 1, 3)]) == read([20260103]) == [from_datetime(MOMENT.replace(hour=0, minute=0))]


@pytest.mark.parametrize("start", [datetime(2026, 3, 29), datetime(2026, 10, 25)])
@pytest.mark.parametrize("spell", [lambda t: t, datetime.isoformat, lambda t: t.strftime("%d %b %Y %H:%M")])
def test_clock_changes_agree_with_zoneinfo(start, spell):
    walls = [start + timedelta(minutes=30 * step) for step in range(10)]
    expected = [from_datetime(wall.replace(tzinfo=ZoneInfo("Europe/Paris"))) for wall in walls]
    assert read([spell(wall) for wall in walls], timezone="Europe/Paris") == expected


@pytest.mark.parametrize("text", ["01/09/2026", "13/09/2026 10:00", "9/13/26", "01-09-26 10:00:00"])
def test_day_and_month_are_never_guessed(text):
    instant, reason = read(["2026-01-03 14:30:00", text])
    assert instant == INSTANT and "ambiguous" in reason and "time_format" in reason


def test_a_stated_format():
    assert (
        read(["03/01/2026 14:30", "3/1/26 14:30:00", SPELLINGS[0]], time_format="%d/%m/%Y %H:%M")
        == [INSTANT] * 3
    )
    assert read(["01/03/2026 2:30 PM"], time_format="%m/%d/%Y") == [INSTANT]
    assert read(["03012026 14h30"], time_format="%d%m%Y %Hh%M") == [INSTANT]
    assert "does not fit" in read(["01/13/2026"], time_format="%d/%m/%Y")[0]


def test_spreadsheet_days_need_saying():
    days = 46025 + 14.5 / 24
    assert "spreadsheet_days" in read([days])[0]
    assert read([days, SECONDS], time_format="spreadsheet_days") == [INSTANT] * 2
    assert read([46025], time_format="epoch_seconds") == [46025 * 10**6]


@pytest.mark.parametrize(
    "value",
    ["soon", "2026-02-30", "2026-01-03 25:00", "2026-01-03 14:30 EST", "0000-01-01", 1e300, -9e10, "inf"],
)
def test_what_is_no_time_is_rejected(value):
    assert read([value], timezone="Europe/Paris")[0].startswith("column 'timestamp': ")


def test_a_missing_time_is_now_and_a_far_one_is_kept():
    assert read(["", "NaT", None, "9999-12-31"]) == [NOW] * 3 + [
        from_datetime(datetime(9999, 12, 31, tzinfo=UTC))
    ]


@settings(max_examples=30)
@given(
    st.lists(st.tuples(st.datetimes(datetime(1980, 1, 1), datetime(2090, 1, 1)), st.timezones()), max_size=5)
)
def test_iso_text_agrees_with_python(pairs):
    moments = [moment.replace(tzinfo=zone) for moment, zone in pairs] + [MOMENT]
    assert read([moment.isoformat() for moment in moments]) == [from_datetime(moment) for moment in moments]
