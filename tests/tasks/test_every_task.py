"""Every registered task, from a file to every output. A new task adds an entry to `EXAMPLES`."""

import json
from typing import Any, NamedTuple

import msgspec
import numpy as np
import polars as pl
import pytest
from msgspec.structs import replace
from sklearn import metrics

from robust_agent import Agent
from robust_agent.config.load import load_config
from robust_agent.core.arrays import Categories
from robust_agent.core.errors import ConfigError
from robust_agent.readers.serving.calls import call_records
from robust_agent.readers.serving.payloads import read_request, read_response
from robust_agent.records.observe import to_rows
from robust_agent.render.prometheus import Exporter
from robust_agent.server.scheduler import Scheduler
from robust_agent.tasks import TASKS, StoredTask
from robust_agent.values.problems import Problems
from tests.metrics.oracles import of_rankings
from tests.records.helpers import clean
from tests.support.models import ALWAYS, settings

ROWS = 120


class Example(NamedTuple):
    settings: dict[str, Any]
    answers: list[Any]
    """Some different ones."""
    oracle: Any = metrics.accuracy_score
    """The task's `row_metric`, from outcomes and predictions."""
    evident: bool = True
    """These answers tell `init` the task."""
    exported: Any = lambda outcome: outcome


EXAMPLES = {
    "binary": Example({"classes": ["no", "yes"], "positive": "yes"}, ["no", "yes"]),
    "multiclass": Example({"classes": ["a", "b", "c"]}, ["a", "b", "c"]),
    "multilabel": Example(
        {"classes": ["a", "b"]},
        [["a"], ["a", "b"], ["b"], []],
        lambda *sides: metrics.accuracy_score(*(list(map(str, side)) for side in sides)),
    ),
    "ranking": Example(
        {},
        [["a"], ["b", "c"], ["d", "e", "f"]],
        lambda relevant, shown: of_rankings(shown, [dict.fromkeys(its, 1) for its in relevant], 10)["ndcg"],
        evident=False,
        exported=lambda relevant: dict.fromkeys(relevant, 1),
    ),
    "freeform": Example(
        {"metrics": [{"name": "helpful", "measurement": "rating"}]},
        [f"It is {word} in the old town, as far as I know." for word in ("raining", "dry", "snowing")],
    ),
    "regression": Example({}, [0.5, 2.25, 7.5], metrics.mean_absolute_error),
}
pytestmark = pytest.mark.parametrize("kind", TASKS)


@pytest.fixture
def log(kind, tmp_path):
    answers, random = EXAMPLES[kind].answers, np.random.default_rng(0)
    truth = random.integers(len(answers), size=ROWS)
    said = np.where(random.random(ROWS) < 0.8, truth, random.integers(len(answers), size=ROWS))
    rows = {"id": [f"r{row}" for row in range(ROWS)], "timestamp": 1_700_000_000 + 60 * np.arange(ROWS)}
    rows |= {"prediction": [answers[at] for at in said], "outcome": [answers[at] for at in truth]}
    frame = pl.DataFrame(rows | {"age": random.normal(40, 9, ROWS)})
    frame.write_ndjson(tmp_path / "log.jsonl")
    return frame


@pytest.fixture
def configure(kind, tmp_path):
    def write(**more):
        model = {"task": kind} | EXAMPLES[kind].settings | more
        (tmp_path / "robust-agent.yaml").write_text(settings("sqlite:///a.db", {"m": model}))
        return load_config(tmp_path / "robust-agent.yaml").models["m"]

    return write


def test_from_a_file_to_every_output(kind, log, configure, command, tmp_path):
    metric, _, steady = TASKS[kind].example_goals
    goals = [{"name": "a", "metric": metric, "min": 0}, {"name": "b", "metric": steady, "max_drop": 0.05}]
    model = configure(reference="log.jsonl", goals=goals)
    command("ingest", "log.jsonl")
    report = command("report", "--since", ALWAYS, "--format", "json").model()
    expected = EXAMPLES[kind].oracle(log["outcome"].to_list(), log["prediction"].to_list())
    assert report["failures"] == {}
    assert report["metrics"][model.as_task().row_metric]["value"] == pytest.approx(expected)
    assert {*TASKS[kind].headline, *TASKS[kind].watched} <= report["metrics"].keys()
    for form in ("text", "markdown", "html"):
        assert model.as_task().leading[0] in command("report", "--since", ALWAYS, "--format", form).out
    with Agent.open() as agent:
        scheduler = Scheduler(replace(agent.config, windows=("9999d",)), agent.database)
        exporter = Exporter(scheduler.status)
        scheduler._refresh("m")
        assert f'metric="{TASKS[kind].headline[0]}"'.encode() in exporter.scrape()
    drawn = command("audit", "draw", "--since", ALWAYS, "--size", 30, "--output", "audit.csv")
    assert model.as_task().asked_for in drawn.out
    command("export", "--since", ALWAYS, "--output", "rows.parquet")
    answers = ["id", "prediction", "outcome"]
    expected = [(id, said, EXAMPLES[kind].exported(true)) for id, said, true in log[answers].rows()]
    assert pl.read_parquet(tmp_path / "rows.parquet")[answers].rows() == expected


def test_init_writes_a_model_that_reads_the_sample(kind, log, command, tmp_path):
    command("init", "log.jsonl", "--model", "m")
    model = load_config(tmp_path / "robust-agent.yaml").models["m"]
    assert issubclass(TASKS[kind], TASKS[model.task]) == EXAMPLES[kind].evident
    assert clean(log.to_dict(), model).rejects == []


def test_stored_text_reads_as_itself_and_nonsense_is_blamed(kind, log, configure):
    model = configure()
    stored, problems = clean(log.to_dict(), model).rows["outcome"], Problems(ROWS)
    assert model.as_task().read_answers(stored, problems).to_list() == stored.to_list()
    assert model.as_task().to_array(pl.Series([stored[0], None]))[1].tolist() == [True, False]
    rejects = clean([{"prediction": {"no such": "answer"}}], model).rejects
    assert [its.reason[:19] for its in rejects] == ([] if kind == "freeform" else ["column 'prediction'"])


def test_a_server_gives_what_a_log_would(kind, configure):
    model, answers = configure(), EXAMPLES[kind].answers[:2]
    request, response = read_request({"instances": [[1, 2], [3, 4]]}), read_response({"predictions": answers})
    served = clean(call_records(request, response, model, "call", {}), model).rows
    assert served["prediction"].equals(clean({"prediction": answers}, model).rows["prediction"])


def test_errors_and_signals_follow_the_rows(kind, log, configure):
    model = configure()
    task, some = model.as_task(), log.with_columns(outcome=pl.when(pl.col("id") != "r0").then("outcome"))
    rows = to_rows(clean(some.to_dict(), model).rows, model)
    unequal = (log["prediction"] != log["outcome"]).to_list()
    assert task.differ(rows.predicted, rows.outcome).tolist()[1:] == unequal[1:]
    assert (task.errors(rows) > 0).tolist()[1:] == unequal[1:]
    if (wrong := task.wrong(rows.outcome)) is not None:
        assert task.differ(wrong, rows.outcome)[1:].all()
    for signal in (task.loss_signal(rows), *task.answer_signals(rows.outcome, rows.labelled)):
        values = signal.values
        missing = values.codes < 0 if isinstance(values, Categories) else np.isnan(values)
        assert missing.tolist() == [True] + [False] * (ROWS - 1)


def test_two_reviewers_outvote_one(kind, configure):
    model = configure()
    first, second = clean({"prediction": EXAMPLES[kind].answers[:2]}, model).rows["prediction"]
    assert model.as_task().consensus([first, second, first]).outcome == first


def test_the_settings_of_other_tasks_are_refused(kind, configure):
    values = {"classes": ["x", "y"], "positive": "x", "threshold": 0, "predictions": "indices"}
    for name, value in (values | {"output_range": {"min": 0, "max": 1}}).items():
        if name not in TASKS[kind].settings:
            with pytest.raises(ConfigError, match=f"{name}: does not apply to a {kind} task"):
                configure(**{name: value})


def test_it_is_stored_as_the_release_stored_it(kind, configure):
    task = configure().as_task()
    stored = msgspec.json.encode(task)
    assert list(json.loads(stored))[:5] == ["kind", "classes", "positive", "logits", "output_range"]
    assert msgspec.json.decode(stored, type=StoredTask) == task
