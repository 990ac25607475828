"""Whatever happens to a model, in whatever order, no job fails and the figures are those of its rows.
Every row reaches the detectors, and no setting ends or doubles an alarm.

`HISTORIES=50 pytest tests/upkeep/test_any_history.py` tries more seeds.
"""

import os
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from sklearn import metrics as oracle

from robust_agent.admin.erasure.forget import forget
from robust_agent.admin.erasure.subjects import read_subjects
from robust_agent.core import times
from robust_agent.core.times import DAY, HOUR, MINUTE, SECOND
from robust_agent.pipeline import tidy, tree
from robust_agent.pipeline.watching.watchers import Watchers
from robust_agent.sections.measuring import compute_results
from robust_agent.store import drift, gate
from tests.support.models import START, open_agent

NAME, STEPS = "model", 45
CLASSES = ["a", "b", "c"]
TASKS = {
    "binary": {"classes": ["a", "b"], "positive": "b"},
    "multiclass": {"classes": CLASSES},
    "multilabel": {"classes": CLASSES},
    "regression": {},
}
SILENCE = {"binary": "a", "multiclass": "a", "multilabel": [], "regression": 0}
FIRST = times.from_datetime(START)
PERIOD_END = FIRST + 3 * DAY
YEAR = 365 * DAY
KEPT = 4 * DAY


@dataclass
class Row:
    id: str
    key: str
    timestamp: int
    unit: str
    site: str
    prediction: object
    score: float
    shadow: bool
    weight: float
    expired: bool = False
    last_outcome: object = None
    """What stood when it expired."""


def instants(values):
    return pl.Series(values, dtype=pl.Int64).cast(pl.Datetime("us", "UTC"))


class History:
    """Does things to a real agent, and keeps beside it the plain lists that its figures must come from."""

    def __init__(self, folder, database, task, seed):
        self.folder, self.database, self.task = folder, database, task
        self.random = np.random.default_rng(seed)
        self.time, self.clock_error = FIRST + 3 * DAY, 0
        self.rows, self.reports, self.sent, self.forgotten = [], {}, [], set()
        self.watched = set()
        self.settings, self.retention, self.serial, self.steps = {}, {}, 0, []
        self.frame(*self.draw(600, FIRST - 2 * DAY, DAY, "reference")).write_parquet(
            folder / "reference.parquet"
        )
        self.open()

    def now(self):
        return self.time + self.clock_error

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def some(self, items, most):
        return [
            items[place] for place in self.random.permutation(len(items))[: self.random.integers(1, most)]
        ]

    def answer(self):
        if self.task == "regression":
            return round(self.random.normal(50, 5), 3)
        if self.task == "multilabel":
            return [name for name in CLASSES if self.random.random() < 0.5]
        return self.pick(*TASKS[self.task]["classes"])

    def answers(self, values):
        kinds = {"regression": pl.Float64, "multilabel": pl.List(pl.String)}
        return pl.Series(values, dtype=kinds.get(self.task, pl.String))

    def open(self):
        metric = (
            {"metric": "rmse", "max": 9} if self.task == "regression" else {"metric": "accuracy", "min": 0.4}
        )
        goal = {"name": "goal", **metric, **self.settings.get("each", {})}
        chosen = {
            key: value for part in self.settings.values() for key, value in part.items() if key != "each"
        }
        model = {"task": self.task, **TASKS[self.task], "goals": [goal], **chosen}
        self.agent = open_agent(self.folder, self.database, model, NAME, **self.retention)

    def draw(self, count, until, span, prefix="row"):
        """New rows, and the outcomes that come with them. Some await one outcome in pairs."""
        random, rows, paired = self.random, [], prefix == "row" and self.random.random() < 0.3
        weights = self.pick((1.0,), (1.0,), (0.5, 1.0, 20.0))
        shadow = prefix == "row" and random.random() < 0.1
        for place, timestamp in enumerate(until - random.integers(span, size=count)):
            self.serial += 1
            name, unit = f"{prefix}-{self.serial}", f"{prefix}-unit-{random.integers(12)}"
            key, timestamp = (f"case-{self.serial}" if paired else name), int(timestamp)
            if paired and place % 2:
                key, timestamp, unit = rows[-1].key, rows[-1].timestamp, self.pick(rows[-1].unit, None)
            score = round(random.uniform(0.01, 0.99), 2)
            rows.append(
                Row(
                    name,
                    key,
                    timestamp,
                    unit,
                    self.pick("x", "y"),
                    self.answer(),
                    score,
                    shadow,
                    self.pick(*weights),
                )
            )
        inline = not paired and (prefix != "row" or random.random() < 0.4)
        return rows, [self.answer() if inline and random.random() < 0.9 else None for _ in rows]

    def frame(self, rows, outcomes):
        columns = {name: [getattr(row, name) for row in rows] for name in ("id", "unit", "site", "shadow")}
        frame = pl.DataFrame(columns).with_columns(
            outcome_id=pl.Series([row.key for row in rows]),
            timestamp=instants([row.timestamp for row in rows]),
            prediction=self.answers([row.prediction for row in rows]),
            outcome=self.answers(outcomes),
            sample_weight=pl.Series([row.weight for row in rows]),
            x=pl.Series(self.random.normal(self.pick(0, 0, 3), 1, len(rows))),
        )
        return (
            frame.with_columns(score=pl.Series([r.score for r in rows])) if self.task == "binary" else frame
        )

    def frozen_until(self):
        with self.agent.database.session() as session:
            return (gate.read(session, NAME) or gate.Gate()).frozen_until or -(2**62)

    def note(self, key, timestamp, outcome):
        self.reports.setdefault(key, []).append((timestamp, len(self.steps), outcome))

    def store(self, rows, outcomes):
        self.sent.append((frame := self.frame(rows, outcomes), False))
        line, loaded = self.frozen_until(), self.agent.ingest(NAME, frame)
        units = {row.key: row.unit for row in reversed(rows)}
        welcome = [row.timestamp >= line and units[row.key] not in self.forgotten for row in rows]
        assert loaded.accepted == sum(welcome), loaded.problems
        for row, outcome, stored in zip(rows, outcomes, welcome, strict=True):
            self.rows += [row] * stored
            if stored and outcome is not None:
                self.note(row.key, row.timestamp, outcome)

    def send_outcomes(self, keys, timestamps):
        """Undated if `timestamps` is None."""
        outcomes = [self.answer() for _ in keys]
        frame = pl.DataFrame({"id": keys, "outcome": self.answers(outcomes)})
        if timestamps:
            frame = frame.with_columns(timestamp=instants(timestamps))
        self.sent.append((frame, True))
        self.agent.ingest(NAME, frame, outcomes=True)
        for place, (key, outcome) in enumerate(zip(keys, outcomes, strict=True)):
            if timestamps or outcome not in [seen for *_, seen in self.reports.get(key, [])]:
                self.note(key, timestamps[place] if timestamps else self.now(), outcome)

    def live(self):
        return [row for row in self.rows if not row.expired]

    # The steps.

    def predict(self):
        late = self.pick(
            0, 0, 0, HOUR, 2 * DAY, 9 * DAY, -20 * SECOND, self.pick(-YEAR, -7900 * YEAR, 2000 * YEAR)
        )
        self.store(*self.draw(self.pick(1, 7, 60, 350), self.time - late, self.pick(1, MINUTE, DAY, 3 * DAY)))

    def label(self):
        """First outcomes, corrections and old files alike; some are seconds old, or seconds ahead."""
        past = [row for row in self.live() if row.timestamp <= self.time]
        if keys := sorted({row.key for row in self.some(past, 300)}):
            earliest = 0 if self.clock_error else self.pick(0, 0, 3 * DAY)
            lags = self.random.integers(-8 * SECOND, 50 * SECOND + earliest, len(keys))
            undated = not self.clock_error and self.random.random() < 0.3
            self.send_outcomes(keys, None if undated else [int(self.time - lag) for lag in lags])

    def label_first(self):
        rows, outcomes = self.draw(20, self.time, MINUTE)
        self.send_outcomes(sorted({row.key for row in rows}), [self.time] * len({row.key for row in rows}))
        self.pick(self.catch_up, lambda: None)()
        self.store(rows, outcomes)

    def resend(self):
        for frame, are_outcomes in self.some(self.sent, 3):
            self.agent.ingest(NAME, frame, outcomes=are_outcomes)

    def wait(self):
        self.time += self.pick(3 * SECOND, 15 * SECOND, 11 * MINUTE, 5 * HOUR, DAY, 2 * DAY, 5 * DAY)

    def have_a_wrong_clock(self):
        self.catch_up()
        self.clock_error = self.pick(5 * YEAR, 30 * DAY, 6 * HOUR, -6 * HOUR, -30 * DAY, -50 * YEAR)
        for _ in range(3):
            self.do(self.pick("predict", "label", "catch_up", "scrape", "change_settings"))
        self.catch_up()
        self.clock_error = 0

    def change_settings(self):
        period = {"since": START.isoformat(), "until": (START + timedelta(days=3)).isoformat()}
        waiting = {"wait": self.pick("30s", "1d", "2d")}
        options = {
            "segments": [{"segments": ["site"]}, {"segments": ["site", "unit"]}],
            "each": [{"each": "site"}],
            "outcomes": [{"outcomes": waiting}, {"outcomes": waiting | {"default": SILENCE[self.task]}}],
            "reference": [{"reference": "reference.parquet"}, {"reference": period}],
            "features": [{"features": {"numeric": ["x"]}}],
            "domain": [{"domain": {"x": {"min": -2, "max": 2}}}],
            "cadence": [{"cadence": "1d"}],
            "drift": [{"drift": {"min_shift": 0.5}}],
            "timezone": [{"timezone": "Asia/Kolkata"}],
        }
        with self.keeping_alarms():
            for name in self.some(list(options), 4):
                self.settings[name] = self.pick({}, *options[name], *options[name])
            self.restart()

    def change_retention(self):
        self.retention = self.pick({}, *[{"retention": {"rows": times.format_span(KEPT)}}] * 3)
        self.restart()

    def restart(self):
        self.agent.close()
        self.open()

    def set_reference(self):
        with self.keeping_alarms():
            self.agent.set_reference(NAME, self.folder / "reference.parquet")
        self.note_expiry()

    def forget(self):
        chosen = self.some(self.live(), 3)
        units = {row.unit for row in chosen if row.unit} if self.random.random() < 0.5 else set()
        ids = set() if units else {row.id for row in chosen}
        if chosen:
            forget(self.agent, NAME, read_subjects(self.agent.config.model(NAME), [*ids], [*units], None))
            theirs = {row.key for row in self.live() if row.unit in units}
            self.rows = [r for r in self.rows if r.expired or not (r.id in ids or r.key in theirs)]
            self.forgotten |= units

    def catch_up(self):
        with self.agent.caught_up(NAME) as work:
            self.assert_no_job_failed(work.failures)
            found = [it for it in drift.changes(work.session, NAME) if it.signal == "x" and not it.ended]
        self.note_expiry()
        self.assert_every_row_was_watched(work.progress)
        return work.progress, [it for it in found if not it.segment and "% of rows" not in it.description]

    def scrape(self):
        with self.agent.caught_up(NAME) as work:
            results = compute_results(work, ["3650d"], 30 * SECOND, None)
            self.assert_no_job_failed(work.failures)
        self.note_expiry()
        if not self.clock_error:
            served = [row for row in self.rows if not row.shadow and 0 < row.timestamp < self.time]
            assert results.windows["3650d"].whole.predictions == len(served)

    def report(self):
        self.catch_up()
        since = self.pick(FIRST - YEAR, self.time - int(self.random.integers(1, 6 * DAY)))
        until = self.pick(self.time, self.time, self.time + 2 * YEAR, (since + self.time) // 2 + 1)
        (report,) = self.agent.report(times.to_datetime(since), times.to_datetime(until)).models.values()
        self.assert_no_job_failed(report.failures)
        line = self.frozen_until()
        since = since // DAY * DAY if since < line else since
        until = -(-until // DAY) * DAY if until < line else until
        inside = [row for row in self.rows if since <= row.timestamp < until and not row.shadow]
        self.assert_figures(report, inside)
        if "site" in report.segments and since >= line:
            for site in {row.site for row in inside}:
                self.assert_figures(report.segments["site"][site], [r for r in inside if r.site == site])
        latest = times.to_datetime(self.time + HOUR)
        assert all(change.detected <= latest for e in report.drift.episodes for change in e.changes)

    # What must hold.

    def assert_no_job_failed(self, failures):
        """A reference period without rows, and a clock that is far behind, are for a job to name."""
        named = ("has no stored rows", *["clock"] * bool(self.clock_error))
        assert not {job: cause for job, cause in failures.items() if not any(word in cause for word in named)}

    @contextmanager
    def keeping_alarms(self):
        """Not always, since new settings must also meet rows that wait."""
        if self.random.random() < 0.5:
            yield
            return
        earlier, before = self.catch_up()
        yield
        later, after = self.catch_up()
        assert len(after) <= 1
        has_read_nothing = later.watched_until <= earlier.watched_until and not earlier.late_rows.waiting
        if before and has_read_nothing and not earlier.late_rows.reviews:
            assert after and after[0].onset <= before[0].onset

    def assert_every_row_was_watched(self, progress):
        """But for those that a reference period may have taken in, or that wait their turn."""
        waiting = progress.late_rows.waiting
        for row in self.live():
            if PERIOD_END <= row.timestamp < progress.watched_until and not row.shadow:
                assert row.id in self.watched or any(it.since <= row.timestamp < it.until for it in waiting)

    def note_expiry(self):
        line = self.frozen_until()
        assert line <= self.time - KEPT + 6 * HOUR
        for row in self.live():
            if row.timestamp < line:
                row.last_outcome, row.expired = self.outcome_of(row), True

    def outcome_of(self, row):
        if row.expired:
            return row.last_outcome
        if reports := self.reports.get(row.key):
            return max(reports, key=lambda report: report[:2])[2]
        waiting = self.settings.get("outcomes", {}).get("outcomes", {})
        if "default" in waiting and row.timestamp < self.now() - times.parse_span(waiting["wait"]):
            return waiting["default"]
        return None

    def assert_figures(self, found, rows):
        labelled = [(row, outcome) for row in rows if (outcome := self.outcome_of(row)) is not None]
        assert (found.counts.predictions, found.counts.labelled) == (len(rows), len(labelled))
        if not labelled:
            return
        truth, answers = [outcome for _, outcome in labelled], [row.prediction for row, _ in labelled]
        if self.task == "regression":
            expected = {"rmse": oracle.root_mean_squared_error, "mae": oracle.mean_absolute_error}
            assert found.metrics["max_error"].value == pytest.approx(oracle.max_error(truth, answers))
        elif self.task == "multilabel":
            truth, answers = (
                [[c in labels for c in CLASSES] for labels in side] for side in (truth, answers)
            )
            expected = {"accuracy": oracle.accuracy_score, "hamming_loss": oracle.hamming_loss}
        else:
            expected = {"accuracy": oracle.accuracy_score}
        weighted = {"sample_weight": [row.weight for row, _ in labelled]}
        for name, metric in expected.items():
            assert found.metrics[name].value == pytest.approx(metric(truth, answers, **weighted)), name
        if self.task == "binary" and len(set(truth)) == 2:
            auc = oracle.roc_auc_score(
                [outcome == "b" for outcome in truth], [r.score for r, _ in labelled], **weighted
            )
            assert found.metrics["roc_auc"].value == pytest.approx(auc)

    def do(self, step):
        self.steps.append(step)
        self.time += SECOND
        getattr(self, step)()


WEIGHTS = {
    "predict": 6,
    "label": 5,
    "wait": 5,
    "report": 4,
    "change_settings": 3,
    "catch_up": 2,
    "forget": 2,
    **dict.fromkeys(["label_first", "resend", "have_a_wrong_clock", "change_retention", "restart"], 1.5),
    "scrape": 1,
    "set_reference": 0.4,
}


@pytest.mark.long
@pytest.mark.parametrize("seed", range(int(os.environ.get("HISTORIES", "2"))))
def test_no_job_fails_and_the_figures_are_those_of_the_rows(database, tmp_path, monkeypatch, seed):
    monkeypatch.setattr(tree, "SPLIT_ROWS", 150)
    monkeypatch.setattr(tree, "_MOST_PARTS", 3)
    monkeypatch.setattr(tidy, "_WORTH_MERGING", 3)
    on_sqlite = database.startswith("sqlite")
    history = History(tmp_path, database, list(TASKS)[(seed + 2 * on_sqlite) % 4], [seed, on_sqlite])
    monkeypatch.setattr(times, "now", history.now)
    observe = Watchers.observe
    monkeypatch.setattr(
        Watchers, "observe", lambda it, rows: history.watched.update(rows["id"]) or observe(it, rows)
    )
    chances = np.array(list(WEIGHTS.values())) / sum(WEIGHTS.values())
    try:
        for step in ["predict", *history.random.choice(list(WEIGHTS), STEPS, p=chances).tolist(), "report"]:
            history.do(step)
    except Exception as error:
        error.add_note(f"after {' '.join(history.steps)}\nwith {history.settings} {history.retention}")
        raise
    finally:
        history.agent.close()
