"""Which classes are taken for which, and each class's own metrics."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from robust_agent.core.estimates import Confusion
from robust_agent.metrics.catalogue import described
from robust_agent.metrics.measure import confusion
from robust_agent.sections.assessment import Assessment
from robust_agent.sections.base import Section, register
from robust_agent.sections.display.parts import Block, Table, more
from robust_agent.sections.display.series import Series
from robust_agent.sections.display.wording import number
from robust_agent.sections.report import Metrics, ModelReport
from robust_agent.tasks import Task

_CLASSES_SHOWN, _MISTAKES_LISTED = 12, 5
_LEADING = ("prevalence", "precision", "recall", "f1")


@register
class Mistakes(Section[ModelReport]):
    name, place = "confusion", 50

    def assess(self, asked: Assessment, report: ModelReport) -> None:
        for part, rows in asked.sides(report):
            part.confusion = confusion(asked.task, rows.total)


@register
class Classes(Section[ModelReport]):
    name, place = "classes", 90

    def assess(self, asked: Assessment, report: ModelReport) -> None:
        if not asked.gauged:
            for part, rows in asked.sides(report):
                part.per_class = rows.evidence().by_class()
        elif asked.mature.total.labelled:
            found, named = asked.mature.evidence().by_class(), {g.of_class for g in asked.model.goals}
            kept = asked.capped("class", found, lambda c: (c in named, found[c]["prevalence"].value or 0))
            (report.matured or report).per_class = {label: found[label] for label in kept}

    def blocks(self, report: ModelReport, most: int | None) -> Iterator[Block]:
        found = report.matured or report
        if found.counts.labelled and found.per_class:
            f1 = {label: its["f1"].value for label, its in found.per_class.items()}
            weakest = sorted(found.per_class.items(), key=lambda e: (f1[e[0]] is None, f1[e[0]] or 0))
            rows = [[label, *(number(its[name].value) for name in _LEADING)] for label, its in weakest[:most]]
            yield Block("Classes", [Table(["", *_LEADING], rows), *more(len(weakest), most)])

    def gauges(self, series: Series, report: ModelReport, asked: Assessment) -> None:
        task, judged = asked.task, report.matured or report
        names = {*_LEADING, *(goal.metric for goal in asked.model.goals if goal.of_class is not None)}
        for label, metrics in (judged.per_class or _of_two_classes(task, judged.metrics)).items():
            for name in sorted(names & metrics.keys()):
                explanation = described(task, name, label if judged.per_class else None).explanation
                help = f"With one class as the positive one. {explanation}"
                series.of(**{"class": label}).estimate(f"class_{name}", help, metrics[name])


def _of_two_classes(task: Task, metrics: Metrics) -> dict[str, Metrics]:
    """Where one class is the positive one, the other's precision and recall go by other names."""
    if "specificity" not in metrics:
        return {}
    negative = {"precision": metrics["negative_predictive_value"], "recall": metrics["specificity"]}
    positive = {name: metrics[name] for name in negative}
    return {task.classes[task.positive]: positive, task.classes[1 - task.positive]: negative}


class Matrix(NamedTuple):
    classes: list[str]
    counts: list[list[float]]
    totals: list[float]
    """Of each true class, with the columns that are left out."""
    commonest: list[tuple[str, str, float]]
    """The true class, the predicted one, and how often."""


def matrix(confusion: Confusion) -> Matrix:
    """With many classes, those of the pairs that are most often mistaken."""
    counts = np.array(confusion.counts)
    mistakes = (counts - np.diag(counts.diagonal())).ravel()
    cells = np.flatnonzero(mistakes)
    worst = cells[np.argsort(-mistakes[cells], kind="stable")[: _CLASSES_SHOWN**2]]
    totals = counts.sum(axis=1)
    pairs = np.column_stack(np.divmod(worst, len(counts)))
    ranked = [*pairs.ravel(), *np.argsort(-totals, kind="stable")]
    kept = sorted(list(dict.fromkeys(ranked))[:_CLASSES_SHOWN])
    names = confusion.classes
    commonest = [(names[truth], names[said], counts[truth, said]) for truth, said in pairs[:_MISTAKES_LISTED]]
    shown = counts[np.ix_(kept, kept)].tolist()
    return Matrix([names[place] for place in kept], shown, totals[kept].tolist(), commonest)
