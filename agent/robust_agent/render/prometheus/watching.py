"""Drift, data quality and silences."""

from heapq import nlargest
from operator import itemgetter

from robust_agent.core.times import from_datetime
from robust_agent.render.prometheus.families import Series
from robust_agent.sections.gauges import FAULTS, FeatureGauges
from robust_agent.sections.report import EpisodeReport
from robust_agent.sections.results import Results

MOST_CHANGES = 20
MOST_FAULTS = 30


def add_results(series: Series, results: Results) -> None:
    if (results.watched and results.judging) or results.open_episodes:
        _add_episodes(series, results.open_episodes)
    if results.watched:
        help = "1 if they have stopped for much longer than they usually do."
        series.state("silent", help, "stream", ("traffic", "labels"), results.silent)
    for name, window in results.windows.items():
        for feature, gauges in window.features.items():
            _add_feature(series.of(window=name, feature=feature), gauges)
        _add_faults(series.of(window=name), window.features)
        for kind, count in window.unwatched.items():
            help = "How many things of this kind are not watched; the report names them."
            series.of(window=name, kind=kind).add("unwatched", help, count)


def _add_episodes(series: Series, episodes: list[EpisodeReport]) -> None:
    series.add("drift_active", "1 while a drift episode is open.", bool(episodes))
    series.state(
        "drift_performance",
        "1 for what the labels show of performance during an open episode.",
        "performance",
        ("fell", "held", "unknown"),
        (episode.performance for episode in episodes),
    )
    onset = min((from_datetime(episode.onset) for episode in episodes), default=None)
    series.moment("drift_onset", "When the earliest open episode began.", onset)
    onsets: dict[tuple[str, str], int] = {}
    for episode in reversed(episodes):
        for change in episode.changes:
            if change.ended is None:
                onsets.setdefault((change.signal, change.kind), from_datetime(change.onset))
    for (signal, kind), began in list(onsets.items())[:MOST_CHANGES]:
        series.of(signal=signal, kind=kind).moment("drift_change", "When a change that lasts began.", began)


def _add_feature(series: Series, gauges: FeatureGauges) -> None:
    help = "Jensen-Shannon distance from the reference: 0 is the same, 1 is nothing in common."
    series.add("feature_distance", help, gauges.distance)
    series.add(
        "feature_shifted",
        "1 if the input has moved by more than chance and enough to matter.",
        gauges.shifted,
    )


def _add_faults(series: Series, features: dict[str, FeatureGauges]) -> None:
    """The commonest. Nothing missing is worth a series; the other faults have one only if they occur."""
    found = [
        (share, feature, fault)
        for feature, gauges in sorted(features.items())
        for fault, share in zip(FAULTS, gauges.faults, strict=True)
        if share or fault == "missing"
    ]
    for share, feature, fault in nlargest(MOST_FAULTS, found, key=itemgetter(0)):
        its = series.of(feature=feature, fault=fault)
        its.add("feature_fault_ratio", "Share of rows in which the input has this fault.", share)
