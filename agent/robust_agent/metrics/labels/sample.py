"""The labelled rows as a sample of all rows: reweighted where that is sound, and bounded where it is not."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from robust_agent.core.arrays import Floats
from robust_agent.core.estimates import Estimate
from robust_agent.metrics.accumulators.totals import Totals
from robust_agent.metrics.catalogue import Metric, described
from robust_agent.metrics.counts import value_range
from robust_agent.metrics.labels import bias as by_prediction
from robust_agent.metrics.labels.bias import MATERIAL_RATIO, Bias, coverage_of, find_bias, holdout_weight
from robust_agent.metrics.labels.divisions import SLIGHT, Divider, Division
from robust_agent.metrics.labels.gaps import (
    SMALL,
    Gap,
    Widening,
    labelled_amounts,
    mixed,
    served_amounts,
    shifted,
    unbounded,
)
from robust_agent.metrics.labels.hours import unlabelled_hours
from robust_agent.metrics.labels.scores import Bands, follows_doubt, uneven_bands
from robust_agent.metrics.labels.silence import Silence, silent_errors
from robust_agent.metrics.labels.strata import UNDIVIDED, Strata
from robust_agent.metrics.labels.weighing import can_be_scaled, holding
from robust_agent.metrics.measure import estimate_of, measure, per_class
from robust_agent.metrics.metric import classifies
from robust_agent.metrics.summary import Summary, totals_of
from robust_agent.tasks import Task

__all__ = ["UNDIVIDED", "Allowed", "Labels", "Strata"]

_MATERIAL_DISTANCE = 0.15
_NEGLIGIBLE_DISTANCE = 0.005
_MUCH_WIDER = 1.25
_FAR = 1e307
_PREDICTED_SIDE = {
    "precision": 0,
    "false_discovery_rate": 0,
    "negative_predictive_value": 1,
    "false_omission_rate": 1,
}
_REWEIGHTED = "Goals weigh each label by how many rows it stands for; label a random sample for sharper ones"


class Allowed(NamedTuple):
    shown: Estimate
    """Without an interval, unless both ends are known."""
    judged: Estimate
    """An end that is not known lies as far out as intervals can still be added."""


class _Values:
    """The metrics of one summary, measured at most once."""

    def __init__(self, task: Task, summary: Summary) -> None:
        self.task, self.summary = task, summary
        self._whole: dict[str, Estimate] = {}

    @cached_property
    def _by_class(self) -> dict[str, dict[str, Estimate]]:
        return per_class(self.task, self.summary)

    def of(self, metric: str, of_class: str | None) -> float | None:
        if of_class is not None:
            return self._by_class[of_class][metric].value
        if metric not in self._whole:  # A goal asks for one, and a report for all.
            self._whole |= measure(self.task, self.summary, names=None if self._whole else [metric])
        return self._whole[metric].value


@dataclass
class _Reading:
    """Other weights that may be the right ones. An interval stretches by what they do to the value."""

    before: _Values
    after: _Values
    counts_only: bool = True


@dataclass
class _Findings:
    summary: Summary
    gaps: list[Gap] = field(default_factory=list)
    readings: list[_Reading] = field(default_factory=list)
    lopsided: Bias | None = None
    """Labels follow the prediction, and so perhaps the outcome: no weights can be trusted."""
    distance: float = 0.0
    """How far the weights moved the labelled rows."""
    uneven: str | None = None
    """Why there are weights."""
    unweighed_scores: float = 0.0
    """The distance that metrics of scores were not reweighted for."""
    by_scores: float = 0.0
    """The distance that only counts and scores were reweighted for."""
    divisions: list[Division] = field(default_factory=list)
    by_outcome: bool = False
    """The labelled rows' scores are as if the outcome had chosen them."""
    shared_gaps: list[Gap] = field(default_factory=list)
    shared_readings: list[_Reading] = field(default_factory=list)
    """Of scores and hours. They hold for a slice too, which may have too few rows to show them."""


class Labels:
    """What it finds is kept, so ask one of these about all the metrics of a slice."""

    def __init__(self, task: Task, summary: Summary, strata: Strata = UNDIVIDED) -> None:
        self.task, self.strata, self._logged = task, strata, summary
        self._plain = _Values(task, summary)
        self._readings: dict[str, _Reading] = {}

    @property
    def summary(self) -> Summary:
        """What to measure: the one that was given, unless it is reweighted."""
        return self._logged if self._found is None else self._found.summary

    @cached_property
    @np.errstate(all="ignore")
    def bias(self) -> str | None:
        """Why the labels are plainly selective, with the cure. Those that merely lag are not."""
        if self._silence and self._silence.material:
            return self._silence.reason
        if (found := self._found) is None:
            return None
        if found.lopsided and found.lopsided.material:
            return found.gaps[0].reason
        large = [gap for gap in found.gaps if not gap.brief and gap.amounts[0] > SMALL * self._whole[0]]
        if large:
            return _largest(large).reason
        return found.uneven if found.distance > _MATERIAL_DISTANCE else None

    @property
    def selective(self) -> bool:
        """The outcome may have chosen the labels, so that they misjudge even rows of the same score."""
        found = self._found
        follows = found is not None and (found.lopsided is not None or found.by_outcome)
        return self.bias is not None and (follows or self._silence is not None)

    @property
    def fair(self) -> bool:
        """Nothing needs to be allowed for."""
        return not (self._found or self._silence)

    @property
    def merely_lag(self) -> bool:
        """At most, the newest rows are a little short of labels."""
        if (found := self._found) is None:
            return True
        if found.lopsided or found.shared_readings or found.by_outcome or found.distance > SLIGHT:
            return False
        by_time = not found.readings or (self.strata.whole is not None and self.strata.whole.merely_lag)
        weighed = (its for its in found.divisions if its.split.reweights)
        return (
            by_time and all(gap.brief for gap in found.gaps) and all(its.subject == "time" for its in weighed)
        )

    def covers_alike(self, part: Summary) -> bool:
        """These labels at most lag, and a part of the rows has its share of them."""
        return self.merely_lag and _has_the_coverage(part, self._logged)

    def allow(self, estimate: Estimate, metric: str, of_class: str | None) -> Estimate:
        return self.allowed(estimate, metric, of_class).shown

    def allowed(self, estimate: Estimate, metric: str, of_class: str | None) -> Allowed:
        found = self.bounds(estimate, metric, of_class)
        if found.low is None or found.high is None or math.isfinite(found.low) & math.isfinite(found.high):
            return Allowed(found, found)
        open_ended = replace(found, low=max(found.low, -_FAR), high=min(found.high, _FAR))
        return Allowed(Estimate(estimate.value, reason=self._reason), open_ended)

    @np.errstate(all="ignore")
    def bounds(self, estimate: Estimate, metric: str, of_class: str | None) -> Estimate:
        """An estimate from `summary`, widened as the missing labels demand. An end may be infinite."""
        if estimate.value is None or estimate.low is None or estimate.high is None:
            return estimate
        about = described(self.task, metric, of_class)
        if about.source == "traffic" or self.fair:
            return estimate
        weights = about.own.weights if about.own and about.own.metric else None
        measured = self._measured.weighed_by(weights.tag) if weights else self._measured
        widening = Widening(self.task, measured, metric, of_class)
        if self._silence:
            estimate = widening.over_errors(estimate, self._silence.errors)
        if (found := self._found) is None:
            return estimate
        if found.lopsided and found.lopsided.one_class and self._known[0] < MATERIAL_RATIO * self._whole[0]:
            return unbounded(estimate)
        if (
            found.lopsided
            and not about.own
            and (unknown := self._unknown_of_side(metric, of_class)) is not None
        ):
            return mixed(estimate, unknown, 0, 1)
        limits = (-math.inf, math.inf) if about.source == "numbers" else value_range(widening.name)
        limits = (0, 1) if about.is_share else limits
        for shift in filter(None, self._shifts(found, about, of_class)):
            estimate = shifted(estimate, shift, limits)
        brief, lasting = self._gaps
        unweighed = found.distance * (not can_be_scaled(about))
        unweighed += found.unweighed_scores * (about.source == "scores")
        unweighed += self._recounted if about.own else 0
        whole = self._whole
        if weights:  # A gap holds its share of what the unlabelled rows weigh.
            totals = self._totals.weighed_by(weights.tag)
            known = labelled_amounts(self.task, totals)
            whole = np.maximum(served_amounts(self.task, totals, None), known)
            brief, lasting = np.nan_to_num(self._gaps / (self._whole - self._known)) * (whole - known)
        lasting = np.minimum(lasting + unweighed * whole, whole)
        estimate = widening.over(estimate, lasting, whole, brief=False)
        return widening.over(estimate, brief, whole, brief=True)

    @cached_property
    def _recounted(self) -> float:
        """The share of the labels that moves where only the counts of classes can be weighed anew."""
        assert self._found is not None
        moves = [self._found.by_scores]
        for reading in (its for its in self._found.readings if its.counts_only):
            before, after = (
                totals_of(self.task, its.summary).cells for its in (reading.before, reading.after)
            )
            if before is not None and after is not None:
                moves.append(float(np.abs(after / after.sum(0) - before / before.sum(0)).sum(0).max() / 2))
        return max(moves)

    def doubt(self, metric: str, of_class: str | None) -> str | None:
        """Which rows lack labels, if that is much of this metric's uncertainty. They may merely lag."""
        if described(self.task, metric, of_class).source == "traffic" or self.fair:
            return None
        plain = estimate_of(self.task, self._logged, metric, of_class)
        weighed = (
            plain if self.summary is self._logged else estimate_of(self.task, self.summary, metric, of_class)
        )
        before, after = _width(plain), _width(self.bounds(weighed, metric, of_class))
        if math.isinf(before):
            return self.bias
        return self._reason if after > before * (1 + 1e-6 if self.bias else _MUCH_WIDER) else None

    @property
    def _reason(self) -> str | None:
        found = self._found
        lesser = None if found is None else _largest(found.gaps).reason if found.gaps else found.uneven
        return self.bias or (self._silence.reason if self._silence else lesser)

    @cached_property
    def _totals(self) -> Totals:
        return totals_of(self.task, self._logged)

    @cached_property
    def _measured(self) -> Totals:
        return self._totals if self.summary is self._logged else totals_of(self.task, self.summary)

    @cached_property
    def _silence(self) -> Silence | None:
        if not self._logged.labelled:
            return None
        outer = self.strata.whole._silence if self.strata.whole else None
        return silent_errors(self.task, self._totals, self.strata, outer)

    @cached_property
    def _holdout(self) -> float | None:
        return holdout_weight(self._totals.coverage) if self._totals.coverage else None

    @cached_property
    def _whole(self) -> Floats:
        return served_amounts(self.task, self._totals, self._holdout)

    @cached_property
    def _known(self) -> Floats:
        return labelled_amounts(self.task, self._totals)

    @cached_property
    def _gaps(self) -> Floats:
        """The brief one, then the others together. They may overlap, but only unlabelled rows are in any."""
        assert self._found is not None
        room, none = (self._whole - self._known).clip(0), np.zeros_like(self._whole)
        brief, lasting = (
            sum((gap.amounts for gap in self._found.gaps if gap.brief == kind), none)
            for kind in (True, False)
        )
        brief = np.minimum(brief, room)
        return np.array([brief, np.minimum(lasting, room - brief)])

    def _shifts(self, found: _Findings, about: Metric, of_class: str | None) -> list[float]:
        """Readings of the counts exclude one another. Those of further divisions may add up."""
        moves: dict[bool, list[float]] = {True: [0.0], False: []}
        for reading in found.readings:
            if about.source == "classes" or not reading.counts_only:
                before, after = (its.of(about.name, of_class) for its in (reading.before, reading.after))
                moves[reading.counts_only] += [] if before is None or after is None else [after - before]
        return [min(moves[True]), max(moves[True]), *moves[False]]

    def _unknown_of_side(self, metric: str, of_class: str | None) -> float | None:
        """For a share of the rows with one prediction: how much of them the labels cannot speak for."""
        assert self._found is not None and self._found.lopsided is not None
        if metric not in _PREDICTED_SIDE:
            return None
        side = (
            _PREDICTED_SIDE[metric],
            self.task.positive if of_class is None else self.task.classes.index(of_class),
        )
        share = coverage_of(self.task, self._totals).share[:, side[1]]
        unlabelled = 1 - float(share[side[0]])
        # With no label at all on the other side, it was the prediction that chose the rows, not the outcome.
        if share[1 - side[0]] or self._found.lopsided.one_class or self._logged.censored:
            return unlabelled
        found = [*Divider(self.task, self._logged, self.strata, side)]
        bands = uneven_bands(self.task, self._totals, 1, side) if self.task.exclusive else None
        return min(unlabelled, sum(its.split.distance for its in [*found, *filter(None, [bands])]))

    @cached_property
    @np.errstate(all="ignore")
    def _found(self) -> _Findings | None:
        """None where the labels are all there, or are spread as chance would have it."""
        task, logged = self.task, self._logged
        if not by_prediction.partly_labelled(task, logged, self._totals):
            return None
        logged = holding(logged, self._totals)
        divisions = sorted(Divider(task, logged, self.strata), key=lambda its: -its.split.distance)
        if self._is_like_the_whole(divisions):
            found = _Findings(self._logged, [its.gap for its in divisions if its.gap], divisions=divisions)
            self._learn_from_the_whole(found)
            return found if found.gaps or found.readings else None
        lopsided = find_bias(task, logged, keen=True) or self._doubt(self._totals)
        bands = plain_bands = self._bands(self._totals, 1)
        main = next((its for its in divisions if its.split.reweights), next(iter(divisions), None))
        covered, thinning = logged, 1.0
        # What is left once the main division is allowed for: a new version has other scores, too.
        if main and (main.split.reweights or lopsided or bands) and not (lopsided and lopsided.final):
            covered = main.covered
            thinning = _typical_weight(totals_of(task, covered)) / _typical_weight(self._totals)
            thinning = thinning if main.split.reweights else 1.0
            timely = all(
                its is main and not its.split.reweights for its in divisions if its.subject == "time"
            )
            lopsided = find_bias(task, covered, thinning=thinning, keen=timely)
            lopsided = lopsided or self._doubt(totals_of(task, covered))
            bands = self._bands(totals_of(task, covered), thinning)
        if bands and not task.exclusive and bands.split.distance > SMALL and not lopsided:
            lopsided, plain_bands = Bias(bands.problem, by_prediction.SILENCE), None
        # A slice in which every answer is wrong, among others that are not, has simply failed.
        if not lopsided and self.strata.whole is None:
            lopsided = by_prediction.one_sided(task, self._totals)
        if lopsided := lopsided or self._lopsided_like_the_whole(covered, thinning):
            return self._on_bounds(lopsided, divisions, plain_bands)
        found = self._by_divisions(main, divisions)
        if bands and task.exclusive:
            self._by_scores(found, bands)
        elif even := by_prediction.evenly_covered(task, covered, thinning):
            found.readings.append(_Reading(_Values(task, covered), _Values(task, even)))
        if gap := unlabelled_hours(self.strata, self._whole - self._known):
            found.gaps.append(gap)
            found.shared_gaps.append(gap)
        self._learn_from_the_whole(found)
        return found if found.gaps or found.readings or found.summary is not self._logged else None

    def _is_like_the_whole(self, divisions: list[Division]) -> bool:
        """Where all rows' labels at most lag, a slice's predictions and scores need no look of their own.

        Had its labels been chosen otherwise, its coverage would have stood out among the other slices'.
        """
        if (whole := self.strata.whole) is None or not whole.merely_lag:
            return False
        is_lag = whole._found is not None and self.strata.subject is None
        return (is_lag or _has_the_coverage(self._logged, whole._logged)) and all(
            its.is_harmless for its in divisions if its.split.reweights
        )

    def _lopsided_like_the_whole(self, covered: Summary, thinning: float) -> Bias | None:
        """A slice may have too few rows to show it beyond chance."""
        outer = self.strata.whole._found if self.strata.whole else None
        if outer is None or outer.lopsided is None or not classifies(self.task):
            return None
        if outer.lopsided.shared:
            return outer.lopsided
        share = coverage_of(self.task, totals_of(self.task, covered), thinning).share
        return outer.lopsided if (share.min(0) < MATERIAL_RATIO * share.max(0)).any() else None

    def _learn_from_the_whole(self, found: _Findings) -> None:
        """What a slice lacks beside the best covered rows may be the whole's gaps, such as a version."""
        whole = self.strata.whole
        if whole is None or whole._found is None:
            return
        seen = {self.strata.subject, "time" if self.strata.periods else None}
        for division in (its for its in whole._found.divisions if its.subject not in seen):
            if division.gap:
                accounted = sum(gap.amounts[0] for gap in found.gaps)
                short = self._whole[0] - accounted - self._known[0] / division.split.coverage.max()
                if (weight := min(short, division.gap.amounts[0])) > 0:
                    amounts = (self._whole - self._known).clip(0) * weight / (self._whole - self._known)[0]
                    found.gaps.append(division.gap._replace(amounts=amounts))
            if division.split.reweights and division.split.distance > _NEGLIGIBLE_DISTANCE:
                found.readings.append(whole._reading(division))
                found.uneven = found.uneven or _uneven(division)
        outer, unlabelled = whole._found, (self._whole - self._known).clip(0)
        for gap in () if found.shared_gaps else outer.shared_gaps:
            gap = gap._replace(amounts=unlabelled * gap.amounts[0] / (whole._whole - whole._known)[0])
            found.gaps.append(gap)
            found.shared_gaps.append(gap)
        if outer.shared_readings and (not found.shared_readings or outer.by_outcome > found.by_outcome):
            found.readings += outer.shared_readings
            found.shared_readings, found.by_outcome = outer.shared_readings, outer.by_outcome
            found.unweighed_scores = max(found.unweighed_scores, outer.unweighed_scores)
            found.uneven, found.by_scores = outer.uneven, outer.by_scores

    def _reading(self, division: Division) -> _Reading:
        if division.subject not in self._readings:
            self._readings[division.subject] = _Reading(
                self._plain, _Values(self.task, division.reweighted), False
            )
        return self._readings[division.subject]

    def _bands(self, totals: Totals, thinning: float) -> Bands | None:
        """A holdout is chosen by its score, and its weights allow for that already."""
        return None if self._holdout else uneven_bands(self.task, totals, thinning)

    def _doubt(self, totals: Totals) -> Bias | None:
        return None if self._holdout or self.task.exclusive else follows_doubt(self.task, totals)

    def _on_bounds(self, lopsided: Bias, divisions: list[Division], bands: Bands | None) -> _Findings:
        """Every unlabelled row may hide anything."""
        gaps = filter(None, [*(its.gap for its in divisions), bands.gap if bands else None])
        named = [gap for gap in gaps if gap.amounts[0] > SMALL * self._whole[0]]
        problem = lopsided.problem
        if named and not lopsided.final and not self._logged.censored:
            problem = f"{_largest(named).problem}; {problem}"
        everything = Gap((self._whole - self._known).clip(0), problem, lopsided.cure)
        return _Findings(self._logged, [everything], lopsided=lopsided, divisions=divisions)

    def _by_divisions(self, main: Division | None, divisions: list[Division]) -> _Findings:
        """The strata of two divisions are not kept jointly, so only one can be reweighted."""
        found = _Findings(self._logged, [its.gap for its in divisions if its.gap], divisions=divisions)
        for division in (its for its in divisions if its.split.reweights):
            if division is main:
                found.summary, found.distance = division.reweighted, division.split.distance
                found.uneven = _uneven(division)
            elif division.split.distance > _NEGLIGIBLE_DISTANCE:
                found.readings.append(self._reading(division))
        return found

    def _by_scores(self, found: _Findings, bands: Bands) -> None:
        task, before = self.task, found.summary
        totals, distance = totals_of(task, before), bands.split.distance
        found.gaps += filter(None, [bands.gap])
        found.shared_gaps += filter(None, [bands.gap])
        if bands.split.reweights:
            found.summary = holding(before, bands.reweighted(totals))
            found.uneven = found.uneven if found.distance > distance else f"{bands.problem}. {_REWEIGHTED}"
            found.distance, found.by_scores = max(found.distance, distance), distance
        others = [_Values(task, holding(before, its)) for its in bands.by_outcome(totals)]
        now = _Values(task, found.summary)
        found.readings += [_Reading(now, other) for other in others]
        unweighed = _Values(task, before)
        found.shared_readings += [_Reading(unweighed, other) for other in others]
        if bands.split.reweights:
            found.shared_readings.append(_Reading(unweighed, now, task.per_class))
        if others:
            found.by_outcome = True
            found.uneven = f"{bands.problem}, as if labels went by the outcome. {by_prediction.SILENCE}"
            # The scores cannot be recounted so. They are as much in doubt as twice the rows that it moves.
            shares = [its.of("accuracy", None) or 0 for its in (now, *others)]
            found.unweighed_scores = 2 * (max(shares) - min(shares))
        elif bands.split.reweights and task.per_class:
            found.unweighed_scores = distance


def _uneven(division: Division) -> str:
    least, most = division.split.coverage.min(), division.split.coverage.max()
    return f"from {least:.1%} to {most:.1%} of the rows have a label, by {division.subject}. {_REWEIGHTED}"


def _largest(gaps: list[Gap]) -> Gap:
    """Rows such as those of far horizons lack labels because it is too early. Then waiting is the cure."""
    largest, *others = sorted(gaps, key=lambda gap: -gap.amounts[0])
    late = next((gap for gap in others if gap.waits and 2 * gap.amounts[0] >= largest.amounts[0]), None)
    if largest.waits or late is None or largest.cure == by_prediction.CENSORED:
        return largest
    return late._replace(problem=f"{largest.problem}, and {late.problem}")


def _has_the_coverage(part: Summary, whole: Summary) -> bool:
    """A shadow version's rows are not among the whole's."""
    own, outer = (its.labelled / max(its.answered, 1) for its in (part, whole))
    return own >= MATERIAL_RATIO * outer > 0


def _width(estimate: Estimate) -> float:
    return math.inf if estimate.low is None or estimate.high is None else estimate.high - estimate.low


def _typical_weight(totals: Totals) -> float:
    labelled = totals.coverage[1] if totals.coverage else None
    return float(labelled.squares / labelled.weights) if labelled and labelled.rows else 1.0


def selective(task: Task, summary: Summary, metric: str, of_class: str | None) -> str | None:
    """Why the labelled rows cannot stand for all rows, as far as this metric goes."""
    labels = Labels(task, summary)
    return labels.bias and labels.doubt(metric, of_class)
