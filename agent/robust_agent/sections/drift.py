"""The drift section: each input's distance, the episodes, and what performance did during them."""

from collections.abc import Callable, Sequence
from typing import Literal

import msgspec

from robust_agent.core.times import to_datetime
from robust_agent.drift.episodes.changes import Change, Episode, episodes
from robust_agent.drift.reference.distances import FeatureDrift, contrast
from robust_agent.metrics.judge import Requirement, judge
from robust_agent.metrics.measure import measure
from robust_agent.sections.goals import needs_labels
from robust_agent.sections.performance import Measured
from robust_agent.sections.report import ChangeReport, EpisodeReport

# Unless a `max_drop` goal says otherwise, a smaller loss than this counts as holding.
_TOLERATED_DROP = 0.03
_TOLERATED_SHARE_OF_RMSE = 0.1
_FEWEST_LABELS = 30


def feature_drift(measured: Measured, changes: Sequence[Change]) -> dict[str, FeatureDrift]:
    reference = measured.reference
    if reference is None or reference.id not in measured.digest.histograms:
        return {}
    before, after = reference.digest.histograms[reference.id], measured.digest.histograms[reference.id]
    return contrast(reference.bins, before, after, changes)


def episodes_within(changes: Sequence[Change], since: int, until: int) -> list[Episode]:
    """The episodes that overlap the window, as they stood at its end."""
    known = [
        msgspec.structs.replace(change, ended=None) if (change.ended or until) > until else change
        for change in changes
        if change.onset < until
    ]
    return [episode for episode in episodes(known) if episode.ended is None or episode.ended > since]


def report_episode(episode: Episode, until: int, during: Callable[[int, int], Measured]) -> EpisodeReport:
    verdict, evidence = _performance(during(episode.onset, episode.ended or until))
    return EpisodeReport(
        onset=to_datetime(episode.onset),
        detected=to_datetime(episode.detected),
        ended=None if episode.ended is None else to_datetime(episode.ended),
        performance=verdict,
        evidence=evidence,
        changes=[report_change(change) for change in episode.changes],
    )


def report_change(change: Change) -> ChangeReport:
    return ChangeReport(
        signal=change.signal,
        kind=change.kind,
        onset=to_datetime(change.onset),
        detected=to_datetime(change.detected),
        ended=None if change.ended is None else to_datetime(change.ended),
        description=change.description,
    )


def _performance(measured: Measured) -> tuple[Literal["fell", "held", "unknown"], str]:
    task, total, reference = measured.task, measured.total, measured.reference_total
    if reference is None or not reference.labelled:
        return "unknown", "there is no labelled reference to contrast it with"
    if total.labelled < _FEWEST_LABELS:
        return (
            "unknown",
            f"only {total.labelled} of its rows have labels" if total.labelled else "it has no labelled row",
        )
    tolerated = {
        goal.metric: goal.max_drop
        for goal in measured.layout.model.goals
        if goal.max_drop is not None and goal.of_class is None and needs_labels(task, goal)
    }
    names = list(dict.fromkeys([*task.watched, *tolerated]))
    now, before = (measure(task, summary, names=names, reference=reference) for summary in (total, reference))
    verdicts = {}
    for name in names:
        default = _TOLERATED_SHARE_OF_RMSE * (before[name].value or 0) if name == "rmse" else _TOLERATED_DROP
        requirement = Requirement(metric=name, max_drop=tolerated.get(name, default))
        verdicts[name] = judge(task, requirement, total, reference).verdict
    fallen = [name for name in names if verdicts[name] == "violated"]
    figures = [
        f"{name} {value:.3g} against {was:.3g}"
        for name in fallen or names
        if (value := now[name].value) is not None and (was := before[name].value) is not None
    ]
    evidence = f"{', '.join(figures)} in the reference, on " if figures else "only "
    evidence += f"{total.labelled:,} labelled rows"
    return "fell" if fallen else "held" if set(verdicts.values()) == {"met"} else "unknown", evidence
