"""Episodes on a common time axis, and the histograms of the inputs that moved."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from robust_agent.drift.reference.distances import FeatureDrift, Histogram
from robust_agent.render.html import charts
from robust_agent.render.html.limits import Scale
from robust_agent.render.wording import number
from robust_agent.sections.report import EpisodeReport, ModelReport

_CATEGORIES_SHOWN = 7


@dataclass(frozen=True)
class Axis:
    begin: datetime
    end: datetime

    def place(self, when: datetime | None) -> float:
        """What has not ended reaches the end."""
        return Scale(self.begin.timestamp(), self.end.timestamp()).place((when or self.end).timestamp())


@dataclass(frozen=True)
class Categories:
    title: str
    caption: str
    rows: list[tuple[str, float, float]]
    """A category, and its share of the reference and of production."""
    left_out: int


def axis(model: ModelReport, until: datetime | None) -> Axis:
    """Spans the rows and the episodes: a window may be far longer than either."""
    episodes = model.drift.episodes
    times = [when for found in episodes for when in (found.onset, found.detected, found.ended) if when]
    if model.timeline:
        end = model.timeline[-1].start + timedelta(seconds=model.timeline_seconds or 0)
        times += [model.timeline[0].start, min(end, until or end)]
    elif until:
        times.append(until)
    return Axis(min(times), max(times))


def ranked_episodes(model: ModelReport) -> list[EpisodeReport]:
    """Open before over, harmful before harmless, new before old."""
    return sorted(
        model.drift.episodes,
        key=lambda episode: (episode.ended is None, episode.performance == "fell", episode.onset),
        reverse=True,
    )


def shifted(model: ModelReport) -> list[tuple[str, FeatureDrift]]:
    features = model.drift.features.items()
    return sorted(
        ((name, feature) for name, feature in features if feature.shifted and feature.distance is not None),
        key=lambda entry: -(entry[1].distance or 0),
    )


def picture(name: str, feature: FeatureDrift) -> charts.Chart | Categories:
    caption = f"Distance {number(feature.distance)}."
    if feature.kind == "categorical":
        return _categories(name, caption, feature.histogram)
    if feature.kind == "vector":
        caption += " Its most changed projection."
    return charts.histogram(name, caption, feature.histogram)


def _categories(name: str, caption: str, found: Histogram) -> Categories:
    rows = list(zip(found.labels, charts.shares(found.reference), charts.shares(found.window), strict=True))
    rows.sort(key=lambda row: -abs(row[2] - row[1]))
    return Categories(name, caption, rows[:_CATEGORIES_SHOWN], len(rows[_CATEGORIES_SHOWN:]))
