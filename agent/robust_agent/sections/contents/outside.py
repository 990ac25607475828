"""Outcomes that the model cannot answer, and what the unknown ones may have been meant to be."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import polars as pl

from robust_agent.config.schema import Model
from robust_agent.metrics.outside import outside_rows
from robust_agent.metrics.summary import totals_of
from robust_agent.sections.assessment import Assessment
from robust_agent.sections.base import Section, register
from robust_agent.sections.display.series import Series
from robust_agent.sections.performance import Measured
from robust_agent.sections.report import ModelReport, OutsideOutcomes, UnknownOutcome
from robust_agent.values.spelling import closest

if TYPE_CHECKING:
    from robust_agent.pipeline.context import ModelHistory

_MOST_NAMED = 5
_VALUES_READ = 200
_ROWS_READ = 200_000


@register
class Outside(Section[ModelReport]):
    """It is shown under the conclusion."""

    name, place = "outside", 55

    def assess(self, asked: Assessment, report: ModelReport) -> None:
        rows, bounds = asked.mature, asked.judged
        if not any(found := outside_rows(totals_of(asked.task, rows.total))):
            rows, bounds = asked.current, (asked.since, asked.until)
            found = outside_rows(totals_of(asked.task, rows.total))
        before = outside_rows(totals_of(asked.task, rows.reference_total))[1] if rows.reference_total else 0
        if any(found) or before:
            report.outside = OutsideOutcomes(
                out_of_scope=found[0], unknown=found[1], unknown_in_reference=before
            )
            if found[1] and asked.stored and not asked.gauged:
                report.outside.values = named(asked.model, _newest(asked.stored.context, rows, *bounds))

    def gauges(self, series: Series, report: ModelReport, asked: Assessment) -> None:
        if found := report.outside:
            help = "Outcomes that the model cannot answer: those declared, and the unknown ones."
            series.of(kind="out_of_scope").add("outside_outcomes", help, found.out_of_scope)
            series.of(kind="unknown").add("outside_outcomes", help, found.unknown)


def _newest(history: "ModelHistory", measured: Measured, since: int, until: int) -> Iterator[pl.DataFrame]:
    """Rows of the periods that have unknown outcomes, up to a bound."""
    left = _ROWS_READ
    for start, digest in reversed(list(measured.periods.items())):
        if outside_rows(totals_of(measured.task, digest.total(measured.task)))[1]:
            for rows in history.rows(max(start, since), min(start + measured.period, until), inputs=()):
                yield rows
                if (left := left - rows.height) <= 0:
                    return


def count_unknown(model: Model, rows: pl.DataFrame) -> Counter[str]:
    """The commonest in some clean rows."""
    task, declared, found = model.as_task(), model.outcomes.out_of_scope, Counter[str]()
    outcomes = rows.filter(~pl.col("shadow"), ~pl.col("censored"))["outcome"]
    if (outside := task.truth(outcomes, declared).outside) is not None:
        for text, count in (
            outcomes.filter(outside > 0).value_counts(sort=True).head(_VALUES_READ).iter_rows()
        ):
            found.update(dict.fromkeys(task.strays(text, declared), count))
    return found


def named(model: Model, frames: Iterable[pl.DataFrame]) -> list[UnknownOutcome]:
    counts = sum((count_unknown(model, rows) for rows in frames), Counter[str]())
    commonest = sorted(counts, key=lambda value: (-counts[value], value))[:_MOST_NAMED]
    known = (*model.classes, *model.outcomes.out_of_scope)
    return [UnknownOutcome(value, closest(value, known)) for value in commonest]
