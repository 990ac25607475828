"""How far each input lies from the reference, and its faults."""

from collections.abc import Iterator
from heapq import nlargest
from operator import itemgetter
from typing import NamedTuple

from msgspec.structs import replace

from robust_agent.drift.episodes.changes import Change
from robust_agent.drift.reference.distances import FeatureDrift, Histogram, contrast
from robust_agent.drift.wording import renamed
from robust_agent.features import FEATURE_TYPES
from robust_agent.sections.assessment import Assessment
from robust_agent.sections.base import Section, register
from robust_agent.sections.display.charts import Chart, Trace
from robust_agent.sections.display.parts import Block, Line, Part, Table, more
from robust_agent.sections.display.series import Series
from robust_agent.sections.display.wording import number, share
from robust_agent.sections.report import ModelReport

_CATEGORIES_SHOWN, _FAULTS_GAUGED = 7, 30
_FAULTS = ("missing", "wrong_type", "infinite", "outside", "unseen")


@register
class Inputs(Section[ModelReport]):
    name, place, place_on_page = "inputs", 80, 24

    def assess(self, asked: Assessment, report: ModelReport) -> None:
        reference, histograms = asked.current.reference, asked.current.digest.histograms
        states = asked.stored.states.values() if asked.stored else ()
        taken = {name: words for its in states if its.keeper for name, words in its.keeper.taken.items()}
        report.drift.calendar = taken
        if reference is None or reference.id not in histograms:
            return
        before, after = reference.digest.histograms[reference.id], histograms[reference.id]
        rules = reference.calendar.rules if reference.calendar else {}
        found = contrast(reference.bins, before, after, changes_in(asked), rules, taken)
        for kind, name in settled(asked):
            if kind == "input" and name in found:
                found[name] = replace(found[name], shifted=False)
        report.drift.calendar = {name: its.calendar for name, its in found.items() if its.calendar}
        names = [name for name in found if found[name].distance is not None or not asked.gauged]
        kept = asked.capped("feature", names, lambda name: (found[name].shifted, found[name].distance or 0))
        report.drift.features = {name: found[name] for name in kept}

    def blocks(self, report: ModelReport, most: int | None) -> Iterator[Block]:
        yield Block("Inputs furthest from the reference", _distances(report, most))

    def gauges(self, series: Series, report: ModelReport, asked: Assessment) -> None:
        faults = []
        for name, found in sorted(report.drift.features.items()):
            its = series.of(feature=name)
            help = "Jensen-Shannon distance from the reference: 0 is the same, 1 is nothing in common."
            its.add("feature_distance", help, found.distance)
            help = "1 if the input has moved by more than chance and enough to matter."
            its.add("feature_shifted", help, found.shifted)
            counts = found.missing, found.wrong_type, found.infinite, found.outside, found.unseen_rows
            for fault, count in zip(_FAULTS, counts, strict=True):
                # Nothing missing is worth a series; the other faults have one only if they occur.
                if count or fault == "missing":
                    faults.append((count / found.rows, its.of(fault=fault)))
        for ratio, its in nlargest(_FAULTS_GAUGED, faults, key=itemgetter(0)):
            its.add("feature_fault_ratio", "Share of rows in which the input has this fault.", ratio)


def changes_in(asked: Assessment) -> list[Change]:
    episodes = asked.stored.episodes(asked.since, asked.until) if asked.stored else []
    return [c for one in episodes for c in one.changes if c.ended is None or c.ended > asked.since]


def settled(asked: Assessment) -> set[tuple[str, str]]:
    """The signals that stay at a level which was accepted. Their distance from the reference is no news."""
    accepted = asked.stored.accepted(asked.until) if asked.stored else set()
    return accepted and accepted - {(it.kind, it.signal) for it in changes_in(asked) if not it.accepted}


def _distances(report: ModelReport, most: int | None) -> Iterator[Part]:
    shifted = report.drift.furthest(everything=not most)
    rows: list[list[str | Line]] = []
    for name, feature in shifted[:most]:
        far = feature.unseen_rows if feature.kind == "vector" else 0
        faults = {
            "missing": feature.missing,
            "infinite": feature.infinite,
            "of the wrong type": feature.wrong_type,
            "outside its domain": feature.outside * (not far or far != feature.outside),
            "unlike anything in the reference": far,
            f"not {feature.calendar}": feature.departed,
        }
        remarks = [f"{share(count / feature.rows)} {fault}" for fault, count in faults.items() if count]
        if feature.calendar and not feature.departed:
            remarks.append(f"taken for {feature.calendar}")
        remarks += [feature.vocabulary] if feature.vocabulary else []
        if feature.renamed:
            remarks.append(renamed(feature.renamed))
        elif feature.unseen:
            remarks.append(f"unseen: {', '.join(list(feature.unseen)[:3])}")
        rows.append([name, number(feature.distance), Line("; ".join(remarks), "quiet")])
    if rows:
        yield Table(["", "distance (0 to 1)", ""], rows)
    yield from more(len(shifted), most)


class Categories(NamedTuple):
    title: str
    caption: str
    rows: list[tuple[str, float, float]]
    """A category, and its share of the reference and of production."""
    left_out: int


def picture(name: str, feature: FeatureDrift) -> Chart | Categories:
    kind = FEATURE_TYPES[feature.kind]
    caption = f"Distance {number(feature.distance)}. {feature.line or kind.caption}".strip()
    return (_histogram if kind.ordered and not feature.calendar else _categories)(
        name, caption, feature.histogram
    )


def _categories(name: str, caption: str, found: Histogram) -> Categories:
    rows = list(zip(found.labels, _shares(found.reference), _shares(found.window), strict=True))
    rows.sort(key=lambda row: -abs(row[2] - row[1]))
    return Categories(name, caption, rows[:_CATEGORIES_SHOWN], len(rows[_CATEGORIES_SHOWN:]))


def _histogram(name: str, caption: str, found: Histogram) -> Chart:
    before, after = _shares(found.reference), _shares(found.window)
    return Chart(
        title=name,
        caption=caption,
        x=list(range(len(found.labels))),
        series=[Trace("reference", "muted", before), Trace("production", "first", after)],
        tips=[
            f"{label}: {share(now)}, against {share(was)} in the reference"
            for label, was, now in zip(found.labels, before, after, strict=True)
        ],
        bars=True,
        percent=True,
        labels=found.labels,
        x_range=(-0.5, len(found.labels) - 0.5),
    )


def _shares(counts: list[int]) -> list[float]:
    total = sum(counts) or 1
    return [count / total for count in counts]
