"""Explaining a window or an episode of a model's database."""

import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Literal

import msgspec
import polars as pl

from robust_agent.core.times import BEGINNING, DAY, END
from robust_agent.digests.layout import fingerprint
from robust_agent.drift.episodes.changes import Episode, has_grown
from robust_agent.metrics.evidence import Evidence
from robust_agent.metrics.time.outline import VERSION
from robust_agent.pipeline.watching.rows import in_segment
from robust_agent.records.frames import concat
from robust_agent.sections.explaining import explain
from robust_agent.sections.explaining.explain import FEWEST_ROWS, Case
from robust_agent.sections.explaining.report import Explanation
from robust_agent.sections.performance import Measured
from robust_agent.sections.samples import spread
from robust_agent.store import references, state
from robust_agent.store.blocks import BlockStore, in_steps
from robust_agent.store.removal import EXPLANATIONS
from robust_agent.values.columns import PREDICTION_COLUMNS
from robust_agent.values.segments import Bands

if TYPE_CHECKING:
    from robust_agent.sections.stored import Assessor

Segment = dict[str, str] | None

_MOST_BLOCKS, _MOST_BYTES = 150, 160 << 20
_MOST_LOOKED_UP = 120_000
_LEAST_BEFORE = 7 * DAY
_UNLABELLED_ROWS = 200
_MOST_KEPT = 300


class _Kept(msgspec.Struct):
    basis: str
    labelled: int
    explanation: Explanation
    strengths: dict[str, float] = {}
    """Of the changes, by key."""


def explain_window(
    stored: "Assessor",
    since: int,
    until: int,
    metric: str | None = None,
    episode: Episode | None = None,
    *,
    dated: bool = True,
) -> Explanation:
    """By the labels. Where they are still to come, by the predictions."""
    explain.checked_metric(stored.context.model, metric)
    case = partial(_case, stored, episode=episode, dated=dated)
    mature = (since, stored.mature_bounds(since, until)[1]) if episode else stored.mature_bounds(since, until)
    found = None
    if mature[0] < mature[1] and (judged := case(*mature, labelled=True)).is_labelled:
        found = explain.by_labels(judged, metric)
        if found.causes or found.fit is not None:
            return found
    waiting = max(since, _labels_end(stored, *mature)) if found else since
    if found and stored.measured(waiting, until).total.predictions < _UNLABELLED_ROWS:
        return found
    moved = explain.by_predictions(case(waiting, until, labelled=False))
    if found is None or waiting == since:
        return moved
    if moved.causes:
        found.unlabelled, found.description = moved, f"{found.description} {moved.description}"
    return found


def explain_episode(
    stored: "Assessor", episode: Episode, until: int, metric: str | None = None
) -> Explanation:
    """Afresh, unless its rows have expired."""
    frozen = episode.onset < stored.context.progress.frozen_until
    if frozen and (kept := _load(stored).get(episode.id)) and metric in (None, kept.explanation.metric):
        return kept.explanation
    return explain_window(stored, episode.onset, episode.ended or until, metric, episode)


def kept_explanations(
    stored: "Assessor", episodes: Sequence[Episode], until: int, most_new: int = 1
) -> list[Explanation | None]:
    """For each. One is worked out again when a change joins it or grows, or the labels since have doubled.

    No more than `most_new` are worked out, the latest episodes' first. It writes nothing to the ledger.
    """
    context, kept = stored.context, _load(stored) if episodes else {}
    found, new = dict[str, Explanation](), dict[str, _Kept]()
    for episode in sorted(episodes, key=lambda its: (its.ended is None, its.onset), reverse=True):
        end = stored.mature_bounds(episode.onset, episode.ended or until)[1]
        measured = stored.measured(min(max(change.onset for change in episode.changes), end), end)
        strengths = {change.key: change.strength for change in episode.changes}
        reference = measured.reference and measured.reference.id
        basis = fingerprint(
            context.progress.layout,
            context.model.goals,
            context.model.timezone,
            reference,
            episode.onset,
            sorted(strengths),
            bool(episode.ended),
        )
        labelled, old = measured.total.labelled, kept.get(episode.id)
        holds = (
            old
            and old.basis == basis
            and old.labelled <= labelled <= 2 * old.labelled
            and not any(has_grown(its, old.strengths.get(key, 0)) for key, its in strengths.items())
        )
        if not holds and len(new) < most_new:
            old = new[episode.id] = _Kept(basis, labelled, explain_episode(stored, episode, until), strengths)
        if old:
            found[episode.id] = old.explanation
    if new:
        others = [entry for entry in kept.items() if entry[0] not in new][-_MOST_KEPT:]
        with context.session.transaction():
            state.save(context.session, context.name, EXPLANATIONS, dict(others) | new)
    return [found.get(episode.id) for episode in episodes]


def _load(stored: "Assessor") -> dict[str, _Kept]:
    return state.load(stored.context.session, stored.context.name, EXPLANATIONS, dict[str, _Kept]) or {}


def _labels_end(stored: "Assessor", since: int, until: int) -> int:
    """Of the last period that has a fair part of the usual share of labels."""
    measured = stored.measured(since, until)
    usual = measured.total.labelled / measured.total.predictions
    totals = ((start, digest.total(measured.task)) for start, digest in measured.periods.items())
    ends = [start + measured.period for start, its in totals if its.labelled > usual * its.predictions / 10]
    return min(max(ends, default=until), until)


def _case(
    stored: "Assessor", since: int, until: int, *, labelled: bool, episode: Episode | None, dated: bool
) -> Case:
    segment, measured = _confined_to(episode) if episode else None, stored.measured(since, until)
    reference, before = measured.reference, _evidence(measured, segment).before
    against: Literal["reference", "time before"] = "reference"
    if reference and before and (not labelled or before.summary.labelled >= FEWEST_ROWS):
        monitored, earlier = reference.monitored, partial(_reference_rows, stored, reference.id, before)
    else:
        against, monitored = "time before", stored.layout.monitored
        period = _time_before(stored, measured, since, until, labelled)
        since = max(since, period[1])
        measured, before = stored.measured(since, until), _evidence(stored.measured(*period), _alike(segment))
        earlier = partial(_served, stored, *period, before)
    now = _evidence(measured, segment)

    def read(labels: bool) -> tuple[pl.DataFrame, pl.DataFrame]:
        then = earlier(_alike(segment), labels)
        return then if then.height >= FEWEST_ROWS else earlier(None, labels), _served(
            stored, since, until, now, segment, labels
        )

    return Case(
        stored.layout,
        monitored,
        now,
        before,
        read,
        (since, until) if dated else None,
        against,
        segment,
        episode.onset if episode else None,
    )


def _confined_to(episode: Episode) -> Segment:
    first, *others = (change.segment for change in episode.changes)
    return first if all(its == first for its in others) else None


def _alike(segment: Segment) -> Segment:
    """A new version is held to all the earlier rows."""
    return None if segment and "version" in segment else segment


def _evidence(measured: Measured, segment: Segment) -> Evidence:
    by, which = next(iter((segment or {}).items()), (None, ""))
    return measured.evidence((VERSION if by == "version" else by, which) if by else None)


def _time_before(
    stored: "Assessor", measured: Measured, since: int, until: int, labelled: bool
) -> tuple[int, int]:
    """As long as the window, and a week at least. If it holds the first rows, then their first third."""
    if (latest := stored.context.predictions.latest_before(since)) is not None:
        period = max(latest - max(min(until, stored.context.clock) - since, _LEAST_BEFORE), BEGINNING), since
        total = stored.measured(*period).total
        if (total.labelled if labelled else total.predictions) >= 3 * FEWEST_ROWS:
            return period
    first, last = measured.digest.first or since, measured.digest.last or since
    return since, first + (last - first) // 3


def _reference_rows(
    stored: "Assessor", number: int, rows: Evidence, segment: Segment, labels: bool
) -> pl.DataFrame:
    context, record = stored.context, next(its for its in stored.references if its.id == number)
    if record.origin == "period" and record.period[0] >= context.progress.frozen_until:
        return _served(stored, *record.period, rows, segment, labels)  # The copy may lack the latest labels.
    shelf = references.shelf(context.session, context.name, number)
    found = _sampled(shelf, BEGINNING, END, segment, stored.layout.bands, _share(stored, rows, labels))
    return found.drop_nulls("outcome") if labels and found.height else found


def _served(
    stored: "Assessor", since: int, until: int, rows: Evidence, segment: Segment, labels: bool
) -> pl.DataFrame:
    found = _sampled(
        stored.context.predictions, since, until, segment, stored.layout.bands, _share(stored, rows, labels)
    )
    return stored.context.with_outcomes(found).drop_nulls("outcome") if labels else found


def _share(stored: "Assessor", rows: Evidence, labels: bool) -> float:
    total = rows.summary
    wanted = explain.rows_wanted(stored.layout) / max(total.labelled if labels else total.predictions, 1)
    return min(wanted, _MOST_LOOKED_UP / max(total.predictions, 1))


def _sampled(
    blocks: BlockStore, since: int, until: int, segment: Segment, bands: Bands, share: float
) -> pl.DataFrame:
    """About that share of the served rows, chosen by a hash of the id."""
    listed = blocks.overlapping(since, until)
    excess = max(len(listed) / _MOST_BLOCKS, sum(block.size for block in listed) / _MOST_BYTES)
    chosen = spread(listed, min(excess, math.floor(1 / min(share, 1))))
    share *= sum(block.rows for block in listed) / max(sum(block.rows for block in chosen), 1)
    wanted = pl.col("timestamp").is_between(since, until, "left") & ~pl.col("shadow")
    wanted &= pl.col("id").hash(seed=0) % 2**20 < share * 2**20
    frames = [in_segment(blocks.read(step).filter(wanted), segment, bands) for step in in_steps(chosen)]
    return concat(frames) if frames else pl.DataFrame(schema=PREDICTION_COLUMNS)
