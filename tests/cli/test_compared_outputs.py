import numpy as np
import polars as pl
import pytest
from scipy.spatial.distance import jensenshannon

from benchmarks.drift.calendars import calendar_of
from robust_agent.core.times import DAY
from tests.support.models import ALWAYS

ROWS, START = 6000, 20_400 * DAY


def binary(rng, centre=-1.0):
    score = 1 / (1 + np.exp(-rng.normal(centre, 1.5, ROWS)))
    return {"score": score, "prediction": (score > 0.5) * 1, "outcome": (rng.random(ROWS) < score) * 1}


def rare(rng, share):
    return {"prediction": (np.arange(ROWS) < share * ROWS) * 1}


def numbers(rng, spread=1.0):
    predicted = 1e5 + spread * rng.normal(size=ROWS)
    return {"prediction": predicted, "outcome": 1e5 + rng.normal(size=ROWS)}


def winners(rng, sure):
    return {"prediction": rng.choice(list("abcde"), ROWS), "score": rng.beta(sure, 2, ROWS).clip(0.21)}


def labels(rng, share):
    return {
        "prediction": [["a"] + ["b"] * int(it < share) + ["c"] * int(it > 0.5) for it in rng.random(ROWS)]
    }


def failing(rng, share):
    failed = rng.random(ROWS) < share
    answers = [None if lost else int(it) for lost, it in zip(failed, rng.integers(2, size=ROWS), strict=True)]
    return {"prediction": answers, "error": pl.Series(["timeout" if lost else None for lost in failed])}


def only_quick_labels(rng):
    rows = binary(rng)
    known = rng.random(ROWS) < np.where(rows["outcome"], 0.9, 0.3)
    return rows | {"outcome": pl.Series(np.where(known, rows["outcome"], np.nan)).fill_nan(None).cast(int)}


@pytest.fixture
def compared(command, tmp_path):
    def run(before, after, *options):
        for name, columns in (("before", before), ("after", after)):
            x = np.random.default_rng(len(name)).normal(size=ROWS)
            pl.DataFrame({"x": x, **columns}).write_parquet(tmp_path / f"{name}.parquet")
        return command("compare", "before.parquet", "after.parquet", "--format", "json", *options).model()

    return run


@pytest.mark.parametrize(
    ("make", "before", "after", "shifted"),
    [
        (binary, -1, -0.95, set()),
        (binary, -1, 1, {"prediction", "score", "outcome"}),
        (rare, 0.01, 0.02, {"prediction"}),
        (numbers, 1, 2, {"prediction"}),
        (winners, 18, 5, {"score"}),
        (labels, 0.02, 0.05, {"prediction"}),
        (failing, 0.002, 0.02, {"failed"}),
    ],
)
def test_what_has_moved_is_shifted_and_named(compared, make, before, after, shifted):
    rng = np.random.default_rng(0)
    report = compared(make(rng, before), make(rng, after))
    assert {name for name, found in report["drift"]["outputs"].items() if found["shifted"]} == shifted
    assert list(report["drift"]["features"]) == ["x"]
    assert ("No drift was found" in report["conclusion"]) == (not shifted)
    assert all(name in report["conclusion"] for name in shifted)


def test_the_distance_is_jensen_shannons(compared):
    found = compared(rare(None, 0.1), rare(None, 0.4))["drift"]["outputs"]["prediction"]
    assert found["distance"] == pytest.approx(jensenshannon([0.9, 0.1], [0.6, 0.4], 2))


def test_selective_labels_are_neither_a_shift_nor_an_all_clear(compared):
    rng = np.random.default_rng(1)
    report = compared(binary(rng), only_quick_labels(rng))
    assert not report["drift"]["outputs"]["outcome"]["shifted"]
    assert "Not compared with the reference: outcomes" in report["conclusion"]
    assert "No drift was found" not in report["conclusion"]


def dated(rng, day, days):
    times = START + day * DAY + np.arange(ROWS) * (days * DAY // ROWS)
    made = calendar_of(times, "Europe/Paris")
    columns = {name: made[name] for name in ("hour", "day_of_month", "month")}
    stamps = pl.Series(times).cast(pl.Datetime("us", "UTC"))
    return binary(rng) | columns | {"order_number": np.arange(ROWS) + day * ROWS, "timestamp": stamps}


@pytest.mark.parametrize("undated", ["", "before", "after", "before after"])
def test_calendar_inputs_are_not_shifted_for_moving(compared, undated):
    rng = np.random.default_rng(2)
    files = {"before": dated(rng, 0, 14), "after": dated(rng, 70, 7)}
    for name in undated.split():
        del files[name]["timestamp"]
    drift = compared(*files.values())["drift"]
    assert not [name for name, found in drift["features"].items() if found["shifted"]]
    assert drift["calendar"]["month"] == "the month"


def test_init_and_a_stored_window_say_the_same_as_compare(command, compared):
    rng = np.random.default_rng(3)
    after = dated(rng, 70, 7) | binary(rng, 1)
    direct = compared(dated(rng, 0, 14), after | {"hour": (after["hour"] + 2) % 24})["drift"]
    assert "order_number (a running number)" in command("init", "before.parquet", "--model", "m").out
    command("ingest", "after.parquet")
    stored = command("report", "--since", ALWAYS, "--format", "json").model()["drift"]
    assert (stored["outputs"], stored["calendar"]) == (direct["outputs"], direct["calendar"])
    for drift in (direct, stored):
        assert [name for name, found in drift["features"].items() if found["shifted"]] == ["hour"]
