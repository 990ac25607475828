"""A lasting worsening of one of a model's own metrics.

Ratings come late, for few rows and in no order, so this reads sums by time and not a stream. After each slot
it holds ever longer stretches up to there against the reference, or else against all that came before.
"""

from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from robust_agent.core.arrays import Flags, Floats, Ints
from robust_agent.core.intervals import MIN_EVENTS, Numbers, z_score
from robust_agent.core.times import BEGINNING, DAY, HOUR
from robust_agent.drift.episodes.changes import Change
from robust_agent.drift.episodes.facts import Facts, Told
from robust_agent.drift.reference.baseline import FEWEST_ROWS
from robust_agent.drift.settings import Settings
from robust_agent.drift.wording import numbers
from robust_agent.metrics.time.slots import (
    NO_SLOTS,
    PLAIN_SUM,
    PLAIN_WEIGHT,
    ROWS,
    SLOT,
    SQUARED_WEIGHT,
    SQUARES,
    SUM,
    WEIGHT,
    Followed,
    Slots,
    as_plain,
)

_OWN, _PLAIN = "own", "plain"
_PERIODS = (SLOT, HOUR), (HOUR, DAY), (DAY, np.inf)
"""Each with the length of the stretches from which the next speaks for it."""
_USUAL_SWING, _PERIODS_ASSUMED = 0.06, 2
"""In standard deviations of a row. Periods are taken to swing so much, as if so many had shown it."""
_OF_THE_FINER = 0.7
_GROSS = 0.75
"""In the same unit. A smaller change must have outlasted a day, unless no day has been seen yet."""
_SHARE_WORTH_TELLING = 0.1
"""Of the mean. A rare cost can double and move by less than `min_shift`."""
_LONGER_THAN_A_BURST = 300
"""Rows."""
_ROWS_A_CHANCE = 50
_FEWER_CHANCES = 0.6
"""Periods have far fewer chances to stray than rows have, so their variance counts for less."""
_UNDATED = 4
"""The periods that a reference without timestamps is taken to span."""
_BACK = 4.0
_LOOKS_AT_ONCE = 4096


class Watch(msgspec.Struct):
    """What is remembered of one metric."""

    changes: list[Change] = []
    looked: int = BEGINNING
    """The start of the latest slot that has been looked at. It is looked at again, since it may grow."""
    level: np.ndarray | None = None
    """The sums that the open change is contrasted with."""
    against: str = ""


def is_of_own_metric(change: Change) -> bool:
    return change.key.startswith(f"{_OWN} ")


class Norm(NamedTuple):
    slots: Slots = NO_SLOTS
    dated: bool = False


@np.errstate(all="ignore")
def follow(followed: Followed, slots: Slots, norm: Norm, watch: Watch, settings: Settings) -> Watch:
    changes, looked, level = list(watch.changes), watch.looked, watch.level
    norm = norm if norm.slots.sums[ROWS].sum() >= FEWEST_ROWS else Norm()
    while len(slots):
        if changes and (held := changes[-1]).ended is None:
            level = norm.slots.sums.sum(1) if len(norm.slots) else level
            assert level is not None
            changes[-1] = _followed_up(followed, held, slots[slots.starts >= held.onset], level, looked)
            if (ended := changes[-1].ended) is None:
                break
            looked = ended
        calm = np.ones(len(slots), bool)
        for change in (
            it for it in changes if (it.ended or 0) - it.onset > 2 * DAY
        ):  # Brief ones are swings.
            calm &= (slots.starts < change.onset) | (slots.starts >= (change.ended or 0))
        since = max((change.ended or 0 for change in changes), default=BEGINNING)
        views = {
            "roots": (slots[calm], norm),
            _PLAIN: (slots[calm].plain(), norm._replace(slots=norm.slots.plain())),
        }
        firsts = {
            name: _Search(*its, followed.worse, settings).first(looked, since) for name, its in views.items()
        }
        if not (found := [(its[1], name, its[0]) for name, its in firsts.items() if its]):
            break
        looked, view, onset = min(found)
        level = slots[calm & (slots.starts < onset)].sums.sum(1)
        key = f"{_OWN} {onset} {followed.key} {view}"
        changes.append(Change(key, followed.metric.name, "loss", onset, _end_of(slots, looked), None, "", 0))
    return Watch(changes, int(slots.starts[-1]) if len(slots) else looked, level, watch.against)


def _end_of(slots: Slots, start: int) -> int:
    """Of a slot, which may be an hour."""
    later = slots.starts[slots.starts > start]
    return int(min(later[0], start + HOUR) if len(later) and not start % HOUR else start + SLOT) - 1


def _mean(sums: Floats) -> Numbers:
    return sums[SUM] / sums[WEIGHT]


def _plain(sums: Floats) -> Numbers:
    return sums[PLAIN_SUM] / sums[PLAIN_WEIGHT]


def _variance(sums: Floats) -> Numbers:
    """Of a row. What rounding leaves of equal values is no variance."""
    return np.maximum(sums[SQUARES] / sums[WEIGHT] - _mean(sums) ** 2, 1e-9 * sums[SQUARES] / sums[WEIGHT])


def _thinness(sums: Floats) -> Numbers:
    """One over what its rows are worth."""
    return sums[SQUARED_WEIGHT] / sums[WEIGHT] ** 2


def _chance(now: Floats, before: Floats) -> Numbers:
    """The variance of their difference. A stretch that one large value moved is as uncertain as that."""
    usual = _variance(before)
    variance = np.maximum(usual, _variance(now))
    return variance * _thinness(now) + (usual + variance) / 2 * _thinness(before)


def _running(sums: Floats) -> Floats:
    return np.hstack([np.zeros((len(sums), 1)), sums.cumsum(1)])


def _starts_back(ends: Ints, first: int) -> Ints:
    """For each end, the starts of ever longer stretches."""
    lengths = np.unique(np.rint(1.3 ** np.arange(np.log(ends.max() - first + 1) / np.log(1.3) + 2)))
    return np.maximum(ends[:, None] - lengths.astype(np.int64), first)


class _Swings:
    """How far the periods before a moment have strayed, beyond chance."""

    def __init__(self, slots: Slots, norm: Norm, period: int) -> None:
        own, earlier = slots.by(period), norm.slots.by(period) if norm.dated else NO_SLOTS
        sums, self._ends, self.seam = np.hstack([earlier.sums, own.sums]), own.starts + period, len(earlier)
        means, thin = _mean(sums) - _mean(sums[:, :1]), _thinness(sums)
        trust = 1 / (thin + _USUAL_SWING**2)
        self._running = _running(np.array([trust, trust * means, trust * means**2, trust * thin, trust**2]))

    def before(self, moments: Ints, variance: Floats, finer: Floats) -> tuple[Floats, Floats]:
        """Their variance, as a share of a row's; and how many periods have shown it.

        Few periods may agree by luck, and are taken to differ nearly as the `finer` ones do.
        """
        trust, total, squares, chance, trusts = self._running[
            :, self.seam + np.searchsorted(self._ends, moments, "right")
        ]
        count = np.nan_to_num(trust**2 / trusts)
        shown = np.maximum(count - 1, 0)
        excess = ((squares - total**2 / trust) / variance * count / shown - chance) / trust
        excess = np.where(shown > 0.1, np.nan_to_num(excess).clip(0), 0)
        assumed = _PERIODS_ASSUMED * np.maximum(_USUAL_SWING**2, _OF_THE_FINER * finer)
        return (assumed + shown * excess * (1 + 5 / (shown + 1))) / (_PERIODS_ASSUMED + shown), count


class _Search:
    def __init__(self, slots: Slots, norm: Norm, worse: int, settings: Settings) -> None:
        self._starts, self._running, self._norm, self._worse = slots.starts, _running(slots.sums), norm, worse
        self._slots = slots
        self._min_shift = settings.min_shift
        self._limit = z_score(min(_ROWS_A_CHANCE / settings.false_alarm_rows, 0.001))

    @cached_property
    def _swings(self) -> list[_Swings]:
        return [_Swings(self._slots, self._norm, period) for period, _ in _PERIODS]

    def first(self, looked: int, since: int) -> tuple[int, int] | None:
        """The onset of the first change from `since` on, and the slot that showed it."""
        first, start = np.searchsorted(self._starts, [since, max(looked, since)]).tolist()
        for at in range(start, len(self._starts), _LOOKS_AT_ONCE):
            ends = np.arange(at, min(at + _LOOKS_AT_ONCE, len(self._starts))) + 1
            starts = _starts_back(ends, first)
            look, back = np.nonzero(self._errors(starts, ends[:, None]) > self._limit)
            if len(look) and len(alarms := ends[look][self._is_sure(starts[look, back], ends[look])]):
                starts = np.arange(first, end := alarms[0])
                onset = starts[self._errors(starts, np.array([end])).argmax()]
                return int(self._starts[onset]), int(self._starts[end - 1])
        return None

    def _before(self, starts: Ints, sums: int = ROWS + 1) -> Floats:
        if len(self._norm.slots):
            return np.asarray(self._norm.slots.sums[:sums].sum(1).reshape(-1, *[1] * starts.ndim))
        return np.asarray(self._running[:sums, starts])

    def _errors(self, starts: Ints, ends: Ints) -> Floats:
        """By how many standard errors of its rows alone each stretch is worse."""
        running = self._running[: SQUARED_WEIGHT + 1]
        now, before = running[:, ends] - running[:, starts], self._before(starts, len(running))
        errors = self._worse * (_mean(now) - _mean(before)) / np.sqrt(_chance(now, before))
        return np.where((1 / _thinness(now) >= MIN_EVENTS) & ~np.isnan(errors), errors, -np.inf)

    def _is_sure(self, starts: Ints, ends: Ints) -> Flags:
        """That a stretch is worse, though periods swing, and by enough, and all through."""
        now, before = self._running[:, ends] - self._running[:, starts], self._before(starts)
        usual, gap = _variance(before), self._worse * (_mean(now) - _mean(before))
        length, days = self._starts[ends - 1] - self._starts[starts] + SLOT, np.zeros(starts.shape)
        swing, share = np.zeros(gap.shape), np.zeros(starts.shape)
        for (period, longest), swings in zip(_PERIODS, self._swings, strict=True):
            share, days = swings.before(self._starts[starts], np.where(usual > 0, usual, np.inf), share)
            # Good and bad periods come in spells, so they average out slowly.
            known = np.maximum(swings.seam if len(self._norm.slots) else days / 3, 1)
            known = _UNDATED if len(self._norm.slots) and not self._norm.dated else known
            left = np.maximum(length / period, 1) ** -0.6 + 1 / known
            swing = np.maximum(swing, np.where(length < longest, share * left * usual, 0))
        shift = gap / np.sqrt(np.where(usual > 0, usual, _variance(now)))
        matters = (shift > self._min_shift / 2) | (gap > _SHARE_WORTH_TELLING * np.abs(_mean(before)))
        matters &= self._worse * (_plain(now) - _plain(before)) > 0
        lasts = (length > DAY) | (((shift > _GROSS) | (days < 2)) & (now[ROWS] >= _LONGER_THAN_A_BURST))
        half = self._running[:, ends] - self._running[:, (starts + ends) // 2]
        for part in (half, np.where(ends - starts > 1, now - half, half)):
            lasts &= self._worse * (_mean(part) - _mean(before)) > gap / 2
        sure = gap > self._limit * np.sqrt(_chance(now, before) + _FEWER_CHANCES * swing)
        return np.asarray(sure & matters & lasts & (before[ROWS] >= FEWEST_ROWS))


def _followed_up(followed: Followed, change: Change, slots: Slots, level: Floats, looked: int) -> Change:
    """It ends where the rows are surely better than they were since its onset, and nearer to `level`."""
    if not len(slots):
        return change
    if change.key.endswith(_PLAIN):
        slots, level = slots.plain(), as_plain(level)
    running, worse, until = _running(slots.sums), followed.worse, len(slots)
    first = int(np.searchsorted(slots.starts, change.detected, "right"))
    if len(ends := np.arange(max(first, int(np.searchsorted(slots.starts, looked))), len(slots)) + 1):
        starts = _starts_back(ends, first)
        during, after = running[:, starts], running[:, ends[:, None]] - running[:, starts]
        gap, left = (worse * (_mean(its) - _mean(level)) for its in (during, after))
        noise = np.sqrt(np.maximum(_variance(during), _variance(after)) * _thinness(after))
        # A quiet night is no recovery, so it takes a day, or as long as the change took to show.
        length = slots.starts[ends - 1, None] - slots.starts[starts] + SLOT
        lasts = (length >= min(change.detected - change.onset, DAY)) & (1 / _thinness(after) >= MIN_EVENTS)
        back = np.where(lasts & (left < gap / 3), np.nan_to_num((gap - left) / noise), 0)
        if len(over := np.flatnonzero(back.max(1) > _BACK)):
            until = starts[over[0], back[over[0]].argmax()]
            change = replace(change, ended=int(slots.starts[until]))
    during = running[:, until]
    shift = worse * (_mean(during) - _mean(level)) / np.sqrt(_variance(level) or _variance(during))
    if change.ended is None and not shift > 0:  # Corrections have undone it.
        return replace(change, ended=max(change.detected, int(slots.starts[-1])) + 1)
    was, now = numbers([followed.value(_plain(its)) for its in (level, during)])
    subject = "" if followed.is_exact else "has a weighted mean error that "
    words = f"{subject}{'rose' if _plain(during) > _plain(level) else 'fell'} from {was} to {now}"
    return change.saying(Told(words, Facts("place", fell=worse < 0)), shift)
