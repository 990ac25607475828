import msgspec
import numpy as np
import pytest

from benchmarks.drift.calendars import REFERENCES, calendar_of, changes, faulty, rows_of
from benchmarks.drift.streams import MONDAY, SETTINGS, TASK, watch
from robust_agent.core.packing import pack, unpack
from robust_agent.core.times import DAY
from robust_agent.drift.calendar.rules import Calendar
from robust_agent.drift.reference import baseline
from robust_agent.drift.state import State
from robust_agent.drift.watcher import Watcher
from tests.drift.traffic import row_of, table

ZONE, FIRST, AT = "America/New_York", 700, 1600
TIMES = np.sort(MONDAY + 33 * DAY + np.random.default_rng(0).integers(70 * DAY, size=3500))
"""The reference lies within February, and summer time begins after it."""


def rows(columns):
    return rows_of(TIMES, columns, np.random.default_rng(1))


@pytest.mark.parametrize("reference", REFERENCES)
def test_sound_ones_are_quiet_and_broken_ones_are_found(reference):
    faults = faulty(TIMES, ZONE, AT, np.random.default_rng(2))
    found = changes(rows(calendar_of(TIMES, ZONE) | faults), reference, FIRST)
    assert {change.signal for change in found if change.detected >= TIMES[AT]} == set(faults)
    assert {change.signal for change in found} == set(faults)


def test_a_constant_that_equals_the_month_is_a_month_only_if_it_turns_with_it():
    month, late = calendar_of(TIMES, "UTC")["month"].to_numpy(), np.arange(len(TIMES)) >= 2000
    columns = {"turns": month, "stays": np.full(len(TIMES), 2), "steps later": 2 + late}
    assert {change.signal for change in changes(rows(columns), "dated", FIRST)} == {"steps later"}


def test_a_break_ends_with_its_cause_whatever_the_batches():
    hour, row = calendar_of(TIMES, ZONE)["hour"].to_numpy(), np.arange(len(TIMES))
    everything = rows({"hour": np.where((row >= AT) & (row < 2600), (hour + 5) % 24, hour), "n": row})
    (whole,) = [change for change in watch(None, [everything]) if change.kind == "input"]
    assert (whole.onset, whole.ended) == (TIMES[AT], TIMES[2600])
    assert whole.description.startswith("hour: no longer the hour in 100% of rows")
    state, found = None, {}
    for start in range(0, len(TIMES), 433):
        watcher = Watcher(TASK, SETTINGS, None, state)
        watcher.observe(everything[start : start + 433])
        state = unpack(pack(watcher.state), State)
        found |= {change.key: change for change in watcher.updates() if change.kind == "input"}
    assert list(found.values()) == [whole]


def test_detectors_that_knew_no_calendar_stay_quiet_and_keep_what_is_open(monkeypatch):
    sound = calendar_of(TIMES, ZONE)
    stuck = np.where(np.arange(len(TIMES)) >= FIRST, 3, sound["hour"].to_numpy())
    everything = rows({name: sound[name] for name in ("hour", "day_name", "month")} | {"stuck": stuck})
    calendar = baseline.fit_calendar(everything[:FIRST], "UTC")
    monkeypatch.setattr(baseline, "fit_calendar", lambda *_: Calendar())
    earlier = baseline.fit_baseline(TASK, everything[:FIRST], SETTINGS)
    watcher = Watcher(TASK, SETTINGS, earlier)
    watcher.observe(everything[FIRST:1100])
    (held,) = watcher.updates()
    state = msgspec.structs.replace(watcher.state, keeper=None, renames=None)
    watcher = Watcher(TASK, SETTINGS, msgspec.structs.replace(earlier, calendar=calendar), state)
    watcher.observe(everything[1100:])
    assert {change.signal for change in watcher.updates()} == {held.signal} == {"stuck"}
    assert all(change.ended is None for change in watcher.updates() if change.key == held.key)


def test_a_change_that_a_counter_raised_before_it_was_known_ends(monkeypatch):
    everything = rows({"number": np.arange(len(TIMES))})
    calendar = baseline.fit_calendar(everything[:FIRST], "UTC")
    monkeypatch.setattr(baseline, "fit_calendar", lambda *_: Calendar())
    earlier = baseline.fit_baseline(TASK, everything[:FIRST], SETTINGS)
    watcher = Watcher(TASK, SETTINGS, earlier)
    watcher.observe(everything[FIRST:2000])
    assert watcher.state.served.detection.open
    state = msgspec.structs.replace(watcher.state, keeper=None, renames=None)
    watcher = Watcher(TASK, SETTINGS, msgspec.structs.replace(earlier, calendar=calendar), state)
    watcher.observe(everything[2000:])
    assert not watcher.state.served.detection.open


def test_holidays_and_a_faint_smooth_sensor_are_no_breaks():
    weekend, day = calendar_of(TIMES, "UTC")["is_weekend"].to_numpy(), TIMES // DAY
    holidays = (day % 7 == 4) & (np.arange(len(TIMES)) > AT)  # Mondays
    ratio = 0.004 + 1e-7 * np.random.default_rng(5).normal(size=len(TIMES)).cumsum()
    watcher = Watcher(TASK, SETTINGS, None)
    watcher.observe(rows({"day_off": np.where(holidays & (day % 21 < 14), 1, weekend), "ratio": ratio}))
    assert watcher.state.keeper.taken == {"day_off": "the weekend"}
    assert not [change for change in watcher.updates() if "no longer" in change.description]


def countries(rng, size):
    return rng.choice(["DE", "FR", "IT", "US"], size, p=[0.03, 0.27, 0.3, 0.4]).astype(object)


@pytest.mark.parametrize(
    ("new", "within", "referenced"), [("de", 300, True), ("DEU", 700, True), ("de", 300, False)]
)
def test_a_rename_is_one_early_change(new, within, referenced):
    rng = np.random.default_rng(3)
    reference, values = table(None, {"country": countries(rng, 3000)}, start=-1), countries(rng, 3500)
    values[1200:2100][values[1200:2100] == "DE"] = new
    live = table(None, {"country": values})
    (change,) = watch(reference if referenced else None, [live])
    assert change.description == f"country: unseen category '{new}', likely a rename of 'DE'"
    assert 1200 < row_of(change.detected) < 1200 + within
    assert 2100 <= row_of(change.ended) < 2300
    assert watch(reference if referenced else None, [live[:1313], live[1313:]]) == [change]


def test_a_new_category_beside_the_old_and_a_few_slips_are_no_rename():
    rng = np.random.default_rng(4)
    reference, values = table(None, {"country": countries(rng, 3000)}, start=-1), countries(rng, 4000)
    values[rng.random(4000) < 0.03], values[::500] = "PL", "de"
    found = watch(reference, [table(None, {"country": values})])
    assert found and not any("rename" in change.description for change in found)


def test_a_rare_flag_that_starts_at_a_weekends_end_is_no_calendar():
    flags = np.append(np.zeros(50), np.random.default_rng(1).random(6000) < 0.05)
    assert watch(None, [table({"flag": flags})]) == []
