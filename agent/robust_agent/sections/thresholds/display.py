"""A sweep of thresholds as tables and charts."""

from collections.abc import Iterator

from robust_agent.config.schema import Model
from robust_agent.metrics.judge import overall
from robust_agent.sections.display import wording
from robust_agent.sections.display.charts import Chart, Rule, banded, y_range
from robust_agent.sections.display.parts import TONES, Block, Line, Part, Table
from robust_agent.sections.thresholds.sweep import Outcome, Sweep

_FIRST, _SIDE_BY_SIDE = 2, 4
"""Metrics in the first table, and in each further one."""
_LEADING = {
    True: ("precision", "recall", "f1", "accuracy"),
    False: ("precision_micro", "recall_micro", "f1_micro"),
}
"""By whether an answer is one class."""
_CHOSEN = (
    "A threshold that is picked from this table looks a little better than it will do. "
    "A shadow trial can confirm it."
)


def blocks(found: Sweep, model: Model) -> Iterator[Block]:
    names, outcomes = _shown(found, model), [*found.thresholds, found.served]
    flagged = "flagged" if model.as_task().exclusive else "labels given"
    header = [flagged, *["a day"] * (found.served.flagged_a_day is not None), *names[:_FIRST]]
    rows = [[_name(it), *_volume(it), *_figures(it, names[:_FIRST]), *_verdict(it)] for it in outcomes]
    tables = [Table(["threshold", *header, *["goals"] * bool(found.served.goals)], rows)]
    for start in range(_FIRST, len(names), _SIDE_BY_SIDE):
        some = names[start : start + _SIDE_BY_SIDE]
        tables.append(Table(["threshold", *some], [[_name(it), *_figures(it, some)] for it in outcomes]))
    parts: list[Part] = [tables[0]]
    if not found.counts.labelled:
        parts.append(Line("No labels have arrived, so only what is flagged is known.", "doubt"))
    parts += [Line(note, "doubt") for note in found.notes]
    judged = f"Goals judged: {', '.join(found.served.goals)}. " * bool(found.served.goals)
    parts.append(Line(f"{judged}A score that reaches the threshold is flagged. {_CHOSEN}", "quiet"))
    yield Block("What each threshold would have given", parts)
    yield from (Block("Further metrics", [table]) for table in tables[1:])


def scope(found: Sweep, model: Model) -> str:
    return f"{wording.period(found.since, found.until, model.timezone)}: {wording.counts(found.counts)}"


def charts(found: Sweep, model: Model) -> Iterator[Chart]:
    x = [it.threshold or 0 for it in found.thresholds]
    for name in ["positive_rate", *_shown(found, model)] if len(x) > 1 else ():
        if name not in found.served.metrics:
            continue
        estimates = [it.metrics[name] for it in found.thresholds]
        goals = [goal for goal in model.goals if goal.metric == name and goal.name in found.served.goals]
        rules = [Rule(it.name, "goal", y) for it in goals for y in (it.min, it.max) if y is not None]
        if (served := found.served.metrics[name].value) is not None:
            rules.append(Rule("as served", "reference", served))
        series = [banded(name, "first", estimates)]
        yield Chart(
            title=name,
            caption="With its 95% interval.",
            x=x,
            series=series,
            tips=[f"At {at:g}: {wording.with_interval(its)}" for at, its in zip(x, estimates, strict=True)],
            x_title="threshold",
            x_range=(x[0], x[-1]),
            y_range=y_range(series, [rule.y for rule in rules]),
            rules=rules,
        )


def _shown(found: Sweep, model: Model) -> list[str]:
    """The usual ones, the user's own and those of goals, where a threshold makes any difference."""
    wanted = [
        *_LEADING[model.as_task().exclusive],
        *(own.name for own in model.metrics),
        *(goal.metric for goal in model.goals if not goal.of_class),
    ]
    outcomes = [found.served, *found.thresholds]
    return [
        name
        for name in dict.fromkeys(wanted)
        if name in found.served.metrics
        and name != "positive_rate"
        and any(it.metrics[name].value is not None for it in outcomes)
    ]


def _name(outcome: Outcome) -> str:
    return "as served" if outcome.threshold is None else f"{outcome.threshold:.10g}"


def _volume(outcome: Outcome) -> list[str]:
    rate = outcome.metrics.get("positive_rate")
    share = wording.amount(outcome.flagged) if not rate or rate.value is None else f"{100 * rate.value:.3g}%"
    return [share] if outcome.flagged_a_day is None else [share, wording.amount(outcome.flagged_a_day)]


def _figures(outcome: Outcome, names: list[str]) -> list[str | Line]:
    return [wording.with_interval(outcome.metrics[name]) for name in names]


def _verdict(outcome: Outcome) -> list[Line]:
    if not outcome.goals:
        return []
    verdict = overall(outcome.goals.values())
    deciding = [name for name, its in outcome.goals.items() if its == verdict]
    named = f": {wording.listed(deciding)}" if verdict != "met" and len(outcome.goals) > 1 else ""
    return [Line(verdict + named, TONES[verdict])]
