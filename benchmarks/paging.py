"""How often a goal that holds pages, and how soon a broken one does.

python -m benchmarks.paging

The sidecar looks a million times a year, too often to judge every look. So running sums give the metric at
each look, and the product's own `judge_goal` is asked wherever that is worse than chance usually leaves it.
"""

from dataclasses import dataclass, fields, replace

import numpy as np

from benchmarks.populations import Population
from robust_agent.config.schema import Config, Goal, Model
from robust_agent.core.arrays import Rows
from robust_agent.core.times import DAY, HOUR, format_span
from robust_agent.digests.digest import Digest
from robust_agent.digests.layout import Layout, Monitored, Reference
from robust_agent.metrics.catalogue import metrics_for
from robust_agent.metrics.summary import summarise
from robust_agent.sections.goals import judge_goal
from robust_agent.sections.performance import Measured
from robust_agent.tasks import TASKS

INTERVAL = Config(models={}).interval
YEAR = 365 * DAY
YEARS = 10
BREAKS = 15
REFERENCE_ROWS = 5_000
SUSPECT_FROM = 1.5
"""Standard deviations on the bad side. A page needs about five."""
ASKED = 3
"""In each stretch as long as the window the worst look is judged; if it is `violated`, this many are."""


def terms(metric, rows):
    """Each row's part in the metric's numerator and denominator."""
    predicted, outcome = rows.predicted, rows.outcome
    ones = np.ones(len(outcome))
    match metric:
        case "accuracy":
            return predicted == outcome, ones
        case "recall":
            return predicted * outcome, outcome
        case "f1":
            return 2 * predicted * outcome, predicted + outcome
        case "log_loss":
            return -np.log(np.where(outcome, rows.scores, 1 - rows.scores)), ones
        case "rmse":
            return (predicted - outcome) ** 2, ones


def select(rows, part):
    present = {f.name: value for f in fields(Rows) if (value := getattr(rows, f.name)) is not None}
    return Rows(**{name: value[part] for name, value in present.items()})


@dataclass(frozen=True)
class Case:
    metric: str
    window: int
    rows: int
    """Labelled, in one window."""
    population: Population
    drop: bool = False
    """The goal is `max_drop: 0` from a reference that is itself a sample."""

    def __str__(self):
        population = self.population
        rare = "2% positives" if population.kind == "binary" else "skewed errors"
        traits = {
            rare: population.rare,
            f"{population.unit_rows} rows a unit": population.unit_rows > 1,
            "max_drop": self.drop,
        }
        title = ", ".join([self.metric, *(trait for trait, has in traits.items() if has)])
        return f"{title} | {self.rows:,} in {format_span(self.window)}"

    @property
    def higher(self):
        return metrics_for(TASKS[self.population.kind]())[self.metric].direction == "higher"

    def ratio(self, rows):
        above, below = terms(self.metric, rows)
        return above.sum() / below.sum()

    def truth(self, rng):
        rows = replace(self.population, unit_rows=1).draw(rng, 8_000_000)
        return self.ratio(rows) ** (0.5 if self.metric == "rmse" else 1)

    def at_its_limit(self, rng, truth):
        """A judge of any window against a goal that the population only just meets."""
        limit = {"max_drop": 0.0} if self.drop else {"min" if self.higher else "max": truth}
        goal, task = Goal(name="goal", metric=self.metric, **limit), self.population.task

        def digest(rows):
            return Digest(served={"": summarise(task, rows)})

        reference = Reference(1, Monitored(), digest(self.population.draw(rng, REFERENCE_ROWS)), None, None)
        layout = Layout(Model(task=task.kind, classes=task.classes), Monitored(), {None: reference})
        return lambda window: judge_goal(goal, Measured(layout, digest(window)), INTERVAL)

    def looks(self, count):
        """The row at which each look's window ends, with rows at an even pace."""
        step = max(1, self.rows * INTERVAL / self.window)
        return np.arange(self.rows, count + 1, step).astype(int)


def false_alarms(rng, case, truth):
    """In one year: the window-long stretches with a page, and those with a plain `violated`."""
    rows = case.population.draw(rng, case.rows * (YEAR // case.window + 1))
    judge = case.at_its_limit(rng, truth)
    ends = case.looks(len(rows.outcome))
    above, below = (np.concatenate([[0], np.cumsum(term)]) for term in terms(case.metric, rows))
    with np.errstate(invalid="ignore"):
        values = (above[ends] - above[ends - case.rows]) / (below[ends] - below[ends - case.rows])
    badness = np.nan_to_num((values - np.nanmean(values)) / np.nanstd(values)) * (-1 if case.higher else 1)
    pages = violated = 0
    for stretch in np.array_split(np.arange(len(ends)), YEAR // case.window):
        worst = stretch[np.argsort(-badness[stretch])[:ASKED]]
        found = (judge(select(rows, slice(end - case.rows, end))) for end in ends[worst])
        if (case.drop or badness[worst[0]] > SUSPECT_FROM) and (first := next(found)).verdict == "violated":
            violated += 1
            pages += first.pages or any(finding.pages for finding in found)
    return pages, violated


def hours_to_page(rng, case, judge, fall):
    """From when the model starts to miss positives, looking 100 times a window. Infinite if not in two."""
    rows = case.population.draw(rng, 3 * case.rows)
    lost = (np.arange(3 * case.rows) >= case.rows) & (rng.random(3 * case.rows) < fall / case.ratio(rows))
    rows = replace(rows, predicted=rows.predicted * ~lost)
    for end in range(case.rows, 3 * case.rows + 1, case.rows // 100):
        if judge(select(rows, slice(end - case.rows, end))).pages:
            return (end / case.rows - 1) * case.window / HOUR
    return np.inf


def main():
    rng = np.random.default_rng(1)
    binary, regression = Population("binary"), Population("regression")
    print(f"| Goal | Labelled rows | False pages in {YEARS} years | Windows a year with a `violated` |")
    for case in (
        Case("recall", HOUR, 200, binary),
        Case("recall", 7 * DAY, 20_000, binary),
        Case("recall", DAY, 2_000, replace(binary, rare=True)),
        Case("accuracy", DAY, 2_000, replace(binary, unit_rows=20)),
        Case("f1", DAY, 500, binary),
        Case("f1", 7 * DAY, 20_000, binary, drop=True),
        Case("log_loss", DAY, 500, binary),
        Case("rmse", DAY, 500, regression),
        Case("rmse", DAY, 500, replace(regression, rare=True)),
    ):
        truth = case.truth(rng)
        pages, violated = np.sum([false_alarms(rng, case, truth) for _ in range(YEARS)], axis=0)
        print(f"| {case} | {pages} | {violated / YEARS:.0f} |", flush=True)
    falls = (0.03, 0.05, 0.1, 0.3)
    print("\n| Goal | Labelled rows |", " | ".join(f"{fall} under" for fall in falls), "|")
    for case in (
        Case("recall", HOUR, 200, binary),
        *(Case("recall", d * DAY, d * 3_000, binary) for d in (1, 7)),
    ):
        judge = case.at_its_limit(rng, case.truth(rng))
        medians = [
            np.median([hours_to_page(rng, case, judge, fall) for _ in range(BREAKS)]) for fall in falls
        ]
        cells = (f"{hours:.1f} h" if hours < np.inf else "not in two windows" for hours in medians)
        print(f"| {case} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
