"""`max_gap`: the best segment less the worst."""

import math

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import recall_score

from benchmarks.gaps import with_goal
from benchmarks.real_verdicts import INTERVAL, Days
from robust_agent.config.schema import Model
from robust_agent.core.errors import ConfigError
from robust_agent.core.times import DAY
from robust_agent.sections.goals import judge_goal
from robust_agent.sections.measuring import compute_results
from tests.sections.audits.support import END_OF_WEEK, audit, flipped, unlabelled
from tests.sections.trials.field import Field
from tests.support.models import BINARY, START, churn_log, days_ago, model_report, open_agent

SQLITE = "sqlite:///test.db"
EVEN = {"name": "even", "metric": "recall", "each": "region", "max_gap": 0.15}
SOUTH = pl.col("region") == "south"


def judged(errors, rows, seed=0, metric="accuracy"):
    """`errors` is each group's rate on each day, and `rows` how many it has. Gives the last week's gap."""
    random, errors = np.random.default_rng(seed), np.array(errors, float)
    group, day = (
        np.repeat(its.ravel(), np.broadcast_to(rows, errors.shape).ravel())
        for its in np.indices(errors.shape)
    )
    outcome = random.integers(2, size=len(day))
    times = pl.Series((20_000 + day) * DAY + random.integers(DAY, size=len(day))).cast(
        pl.Datetime("us", "UTC")
    )
    said = outcome ^ (random.random(len(day)) < errors[group, day])
    log = pl.DataFrame({"timestamp": times, "group": group, "prediction": said, "outcome": outcome})
    model, goal = with_goal(Model(task="binary", classes=("0", "1")), metric)
    days = Days(model, log.with_row_index("id"))
    return judge_goal(goal, days.window(days.last, 7), INTERVAL)


def test_two_groups_have_newcombes_interval(tmp_path, command):
    """His example of 1998: 56/70 less 48/80."""
    right = [*[1] * 56, *[0] * 14, *[1] * 48, *[0] * 32]
    rows = pl.DataFrame({"group": [*"a" * 70, *"b" * 80], "prediction": [0, 1] * 75})
    rows = rows.with_columns(outcome=pl.col("prediction") ^ (1 - pl.Series(right)))
    goal = "{name: even, metric: accuracy, each: group, max_gap: 0.05}"
    (tmp_path / "a.yaml").write_text(
        f"models:\n  m: {{task: multiclass, classes: [0, 1, 2], goals: [{goal}]}}"
    )
    rows.write_csv(tmp_path / "a.csv")
    (found,) = command("compare", "a.csv", "a.csv", "--config", "a.yaml", "--format", "json").model()["goals"]
    assert [found[key] for key in ("value", "low", "high")] == pytest.approx([0.2, 0.0524, 0.3339], abs=1e-4)
    assert (found["verdict"], found["best"]["segment"], found["worst"]["segment"]) == ("violated", "a", "b")


def test_the_extremes_of_many_small_equal_groups_are_no_violation():
    found = judged(np.full((120, 7), 0.3), 4)
    assert found.value > 0.3
    assert (found.verdict, found.low) == ("undecided", 0)


def test_days_that_are_bad_for_all_leave_the_gap_settled_and_a_groups_own_do_not():
    swing = np.random.default_rng(1).uniform(0.05, 0.55, (2, 42))
    assert judged([swing[0], swing[0]], 200).verdict == "met"
    own = judged(swing, 200)
    assert own.verdict == "undecided"
    assert own.high - own.low > 2 * (own.window_alone.high - own.window_alone.low)


def test_a_gap_that_opened_lately_is_not_met():
    errors = np.full((2, 28), 0.1)
    errors[1, -1] = 0.4
    found = judged(errors, 400)
    assert (found.verdict, found.value < 0.1) == ("undecided", True)
    assert found.collapse.value == pytest.approx(0.3, abs=0.07)


def test_a_group_without_an_interval_bars_met_but_not_violated():
    rows = [[300], [300], [1]]
    assert "nothing bounds it in 2" in judged(np.full((3, 7), 0.1), rows, metric="cohen_kappa").reason
    assert judged([[0.1] * 7, [0.4] * 7, [0.1] * 7], rows, metric="cohen_kappa").verdict == "violated"


def test_a_gap_reaches_every_output(tmp_path, unwatched, command):
    log = flipped(churn_log(4000, start=days_ago(6.9)), SOUTH & (pl.col("age") > 38)).filter(
        pl.col("timestamp") < days_ago(0)
    )
    recalls = {
        region: recall_score(its["outcome"], its["prediction"], pos_label="leave")
        for (region,), its in log.group_by("region")
    }
    best, own = max(recalls, key=recalls.get), [{"name": "age", "mean": "age", "better": "lower"}]
    goals = [
        EVEN,
        EVEN | {"name": "alerts", "metric": "positive_rate"},
        EVEN | {"name": "ages", "metric": "age", "max_gap": 3},
    ]
    with open_agent(tmp_path, SQLITE, BINARY | {"goals": goals, "metrics": own}) as agent:
        agent.ingest("churn", log)
        report = agent.report("7d")
        with agent.caught_up("churn") as work:
            series = compute_results(work, [], agent.config.interval, None).series
    goal, *others = report.models["churn"].goals
    assert [it.verdict for it in others] == ["met", "met"]
    assert (goal.verdict, goal.pages, goal.best.segment, goal.worst.segment) == (
        "violated",
        True,
        best,
        "south",
    )
    assert math.isclose(goal.value, recalls[best] - recalls["south"])
    for form in ("text", "markdown", "html"):
        words = " ".join(report.render(form).split())
        assert "recall to differ by at most 0.15 between values of region" in words
        assert f"best in {best}, at {recalls[best]:.3f}, and worst in south" in words
    labels = ("model", "churn"), ("goal", "even")
    assert series["robust_goal_paging"][1][labels] == 1
    assert series["robust_goal_limit"][1][*labels, ("limit", "max_gap")] == 0.15
    worst = ("end", "worst"), ("segment", "region"), ("value", "south")
    assert series["robust_goal_gap_end"][1][*labels, *worst] == pytest.approx(recalls["south"])
    command("evidence", "export", "--since", "7d", "--output", "pack")
    page = " ".join((tmp_path / "pack" / "index.html").read_text().split())
    assert "between values of region, over 7d" in page  # from the ledger
    assert "worst in south" in page


def test_an_audit_settles_a_gap(tmp_path, unwatched):
    log = flipped(churn_log(3000), SOUTH)
    with unlabelled(tmp_path, log, BINARY | {"goals": [EVEN]}) as agent:
        audit(agent, tmp_path / "audit.csv", log, size=600, goal="even")
        (goal,) = model_report(agent, START, END_OF_WEEK).goals
    assert (goal.verdict, goal.judged_on, goal.worst.segment) == ("violated", "audits", "south")


def test_a_trial_refuses_a_gap(tmp_path):
    field = Field(tmp_path, BINARY | {"goals": [EVEN]})
    with field.agent, pytest.raises(ConfigError, match="which a trial does not judge"):
        field.start({"design": "single", "version": "v4", "goals": ["even"]})


@pytest.mark.parametrize(
    ("goal", "said"),
    [
        ("max_gap: 0.05", "needs `each`"),
        ("max_gap: 0, each: sex", "must be above 0"),
        ("max_gap: 5, each: sex", "for 5% write 0.05"),
        ("max_gap: 0.05, min: 0.5, each: sex", "or else `max_drop` or `max_gap`"),
    ],
)
def test_a_bad_gap_is_refused_with_its_line(refusal, goal, said):
    assert said in refusal(f"goals: [{{name: a, metric: recall, {goal}}}]")


def test_the_largest_error_has_no_gap(refusal):
    line = "goals: [{name: a, metric: max_error, each: sex, max_gap: 3}]"
    assert "grows with a group's size" in refusal(line, "task: regression")
