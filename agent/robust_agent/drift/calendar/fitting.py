"""The functions of a unit that fit an input's values, and the clocks by which they do."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from robust_agent.core.arrays import Floats, Ints
from robust_agent.core.times import DAY, HOUR, MINUTE
from robust_agent.drift.calendar.rules import WORD, Periodic
from robust_agent.drift.calendar.units import UNITS, usual_tables
from robust_agent.drift.reference.cycles import local_times

FOLLOWING = 0.98
"""The share of rows that must fit."""
_PROBED, _ROUGHLY = 48, 0.85
_WHOLE_HOURS = sorted(range(-12 * HOUR, 15 * HOUR, HOUR), key=abs)
_ODD_HOURS = [minutes * MINUTE for minutes in (210, 270, 330, 345, 390, 570)]
_OTHER_DAYS = [days * DAY for days in (1, -1, 2, 3, 7)]
"""A forecast's inputs are those of the day that it is for."""
_SUMMER_TIMES = (
    *(f"Europe/{city}" for city in ("London", "Paris", "Athens")),
    *(f"America/{city}" for city in ("New_York", "Chicago", "Denver", "Los_Angeles", "Anchorage", "Halifax")),
    *("America/Santiago", "Australia/Sydney", "Australia/Adelaide", "Pacific/Auckland"),
    *("Asia/Jerusalem", "Africa/Cairo"),
)
_UNLIKE_SUMMERS = ("Europe/London", "America/New_York", "Australia/Sydney", "Pacific/Auckland")
Clock = tuple[str, int]


class Timeline:
    """Some rows' times, and what all their inputs share."""

    def __init__(self, times: Ints, zone: str) -> None:
        self.times, self.zone = times, zone
        self._keys: dict[str, Ints] = {}
        self._key_counts: dict[str, int] = {}
        self._orders = {cycle: np.argsort(times % cycle, kind="stable") for cycle in (DAY, 7 * DAY)}

    def cycles_of(self, values: Floats) -> set[int]:
        """The cycles in whose order neighbours are alike, with 0 for the order of time. Most have none."""
        present = ~np.isnan(values)
        distinct, ranks = np.unique(values, return_inverse=True)
        shares = np.bincount(ranks[present]) / present.sum()
        found = set()
        for cycle, order in ((0, np.arange(len(values))), *self._orders.items()):
            steps = np.diff(ranks[order[present[order]]])
            if not len(steps):
                break
            if np.mean(steps != 0) <= 0.6 * (1 - shares @ shares) + 1e-9:
                found.add(cycle)
            elif np.median(np.abs(steps)) <= max(2, len(distinct) / 12) and len(distinct) > 15:
                # A smooth sensor turns back more often than a clock does.
                if cycle or np.mean(steps[1:] * steps[:-1] < 0) < 0.1:
                    found.add(cycle)
            elif len(values) <= 100 and np.ptp(self.times) > len(values) * DAY / 2:
                found.add(cycle)  # With a row a day, neighbours differ anyway.
        return found | {7 * DAY} if 0 in found else found

    def clocks(self, unit: str) -> list[Clock]:
        if UNITS[unit].length >= DAY:
            return [(self.zone, 0), *(("UTC", shift) for shift in (*_WHOLE_HOURS, *_ODD_HOURS, *_OTHER_DAYS))]
        fixed = (("UTC", shift) for shift in (*_WHOLE_HOURS, *_ODD_HOURS))
        return list(dict.fromkeys([(self.zone, 0), *fixed, *((zone, 0) for zone in _SUMMER_TIMES)]))

    def key_count(self, unit: str) -> int:
        if unit not in self._key_counts:
            self._key_counts[unit] = len(np.unique(UNITS[unit].key(self.times)))
        return self._key_counts[unit]

    def keys(self, unit: str) -> Ints:
        """Clocks by rows."""
        if unit not in self._keys:
            local = self._by_day if UNITS[unit].length >= DAY else self._by_hour
            if UNITS[unit].length >= DAY and np.ptp(days := local // DAY) < days.size:
                self._keys[unit] = UNITS[unit].key(np.arange(days.min(), days.max() + 1) * DAY)[
                    days - days.min()
                ]
            else:
                self._keys[unit] = UNITS[unit].key(local)
        return self._keys[unit]

    @cached_property
    def _by_day(self) -> Ints:
        return np.array([local_times(self.times, zone) + shift for zone, shift in self.clocks("day")])

    @cached_property
    def _by_hour(self) -> Ints:
        return np.array([local_times(self.times, zone) + shift for zone, shift in self.clocks("hour")])


class Fitter:
    def __init__(self, timeline: Timeline, values: Floats) -> None:
        self._timeline, self._rows = timeline, np.flatnonzero(~np.isnan(values))
        self.times, self.values = timeline.times[self._rows], values[self._rows]
        self.distinct = len(np.unique(self.values))
        self.steps = int(np.count_nonzero(np.diff(self.values)))
        self._probe = np.linspace(0, len(self._rows) - 1, _PROBED).astype(np.intp)
        self._usual = float(np.median(self.values))
        self._varied = float(np.mean(self.values != self._usual))

    def usual(self, unit: str, most: int | None = None) -> list[Periodic]:
        """Of the `most` commonest encodings, those that fit."""
        if self.distinct > 1 and not self._has_as_many_values(unit):
            return []
        keys, values = self._timeline.keys(unit)[:, self._rows[self._probe]], self.values[self._probe]
        if not UNITS[unit].size:
            forms = [Periodic(unit, "UTC", [], 0, line=line) for line in UNITS[unit].lines]
            likely = [form for form in forms if (form.at(keys) == values).mean(1).max() >= _ROUGHLY]
            return [found for form in likely for found in self._on_clocks(form)]
        tables = usual_tables(unit)[:most]
        # Fractions may have been rounded, but one value alone would then match by luck.
        tolerances = np.where((tables % 1).any(1), 6e-3 if self.distinct > 2 else 6e-4, 1e-6)
        if unit == "minute":
            tolerances += np.abs(np.diff(tables)).max(1)
        near = np.abs(tables[:, keys] - values) <= tolerances[:, None, None]
        # Small numbers are all near a wave's zero.
        near &= ((self.distinct == 1) | (np.ptp(self.values) > 3 * tolerances))[:, None, None]
        found: list[Periodic] = []
        for place in np.flatnonzero(near.mean(2).max(1) >= _ROUGHLY):
            found += self._on_clocks(
                Periodic(unit, "UTC", [], float(tolerances[place]), tables[place].tolist())
            )
            if found and self.distinct > 2 and UNITS[unit].length >= DAY and self._has_come_round(unit):
                break  # The rest say the same. Of hours they do not: a cosine is another zone's sine.
        return found

    def _has_as_many_values(self, unit: str) -> bool:
        """As it has keys, or half as many for a wave. That spares trying every clock."""
        keys = self._timeline.key_count(unit)
        if len(self.times) < 0.9 * len(self._timeline.times):
            return self.distinct <= 1.05 * keys + 24
        return keys / 3 - 2 <= self.distinct <= 1.05 * keys + 24 or (unit == "minute" and self.distinct > 24)

    def _has_come_round(self, unit: str, times: float = 1) -> bool:
        return bool(np.ptp(self.times) >= times * UNITS[unit].cycle)

    def begun(self, unit: str) -> list[Periodic]:
        """For a constant in an unknown encoding: all that is known is that it lasts as long as the unit."""
        size, value = UNITS[unit].size, float(self.values[0])
        key = int(self._timeline.keys(unit)[0, self._rows[len(self._rows) // 2]])
        table = [value if its == key else np.nan for its in range(size)]
        return self._on_clocks(Periodic(unit, "UTC", [], 0, table, (1, value - key)))

    def learned(self, unit: str, named: bool) -> tuple[list[Periodic], bool] | None:
        """In an encoding of its own; and whether the rows have shown it recur."""
        if self.distinct > 1.05 * self._timeline.key_count(unit) + 24:
            return None
        all_keys = self._timeline.keys(unit)[:, self._rows]
        spread = int(np.ptp(all_keys)) + 1
        if self.distinct > 1.05 * spread + 3 or spread > 20 * len(self.values):
            return None
        cells = all_keys - all_keys.min() + spread * np.arange(len(all_keys))[:, None]
        latest = np.zeros(spread * len(all_keys))
        latest[cells] = self.values
        purity = (latest[cells] == self.values).mean(1)
        if 1 - purity.max() > (1 - _ROUGHLY) * min(1, 2 * self._varied):
            return None
        clocks, best = self._timeline.clocks(unit), int(purity.argmax())
        forms, recurs = self._from_keys(unit, all_keys[best], named)
        if forms and clocks[best][0] == "UTC":  # A table is one zone's, and others have other summers.
            for place in np.flatnonzero(purity >= purity[best] - 0.001):
                if clocks[place][0] in _UNLIKE_SUMMERS:
                    forms += [
                        it for it in self._from_keys(unit, all_keys[place], named)[0] if it not in forms
                    ]
        return (forms, recurs) if forms else None

    def _from_keys(self, unit: str, keys: Ints, named: bool) -> tuple[list[Periodic], bool]:
        size, order = UNITS[unit].size, np.lexsort((self.values, keys))
        seen, firsts, counts = np.unique(keys[order], return_index=True, return_counts=True)
        typical = self.values[order][firsts + counts // 2]
        # A key that came again after others, as it does in the next cycle.
        returns = np.bincount(np.searchsorted(seen, keys[np.append(True, np.diff(keys) != 0)])) > 1
        telling = returns[typical != np.median(typical)]
        recurs = bool(size and len(telling) and min(returns.mean(), telling.mean()) >= 0.5)
        recurs = recurs and len(self.values) >= 3 * len(seen) and self._has_come_round(unit, 1.9)
        curves = list(self._curves(unit, seen, typical, 2 if named else 4))
        # Where a line of hours or weekdays starts again is not known until it has.
        unfinished = bool(curves) and UNITS[unit].cycle <= 7 * DAY and len(seen) < size
        if size and (unfinished or ((recurs or named) and not curves)):
            table = np.full(size, np.nan)
            table[seen] = typical
            tolerance = 1e-4 * float(np.ptp(typical)) if typical.max() < WORD else 0.0
            curves.append(Periodic(unit, "UTC", [], tolerance, table.tolist()))
        return [form for curve in curves for form in self._on_clocks(curve)], recurs

    def _curves(self, unit: str, keys: Ints, values: Floats, fewest: int) -> Iterator[Periodic]:
        """A line or a wave through the values, which says what the keys that have not come will have."""
        size = UNITS[unit].size
        if len(np.unique(values)) < fewest or np.abs(values).max() >= WORD or unit.startswith("yyyy"):
            return
        if fewest == 2 == len(keys) and size:
            return  # A line and a wave both pass through two points.
        every = np.arange(size) if size else keys
        shapes = [[(every + turn) % size] if size else [every - keys[0]] for turn in range(1 + (size == 7))]
        if size > 2 and len(keys) > 4:
            angles = 2 * np.pi * every / {53: 52, 54: 52, 366: 365}.get(size, size)
            shapes.append([np.sin(angles), np.cos(angles)])
        for shape in shapes:
            terms = np.array([*shape, np.ones(len(every))]).T
            weights = np.linalg.lstsq(terms[keys] if size else terms, values)[0]
            fitted = terms @ weights
            if np.abs((fitted[keys] if size else fitted) - values).max() <= 0.002 * np.ptp(values):
                step = float(np.abs(np.diff(fitted)).max() if size else abs(weights[0]))
                line = (float(weights[0]), float(weights[1] - weights[0] * keys[0]))
                tolerance = max(step / 3, 0.01 * float(np.ptp(fitted)) * (size > 0))
                yield Periodic(unit, "UTC", [], tolerance, fitted.tolist() if size else [], line)

    def _on_clocks(self, form: Periodic) -> list[Periodic]:
        clocks, keys = self._timeline.clocks(form.unit), self._timeline.keys(form.unit)[:, self._rows]
        misses = (np.abs(form.at(keys) - self.values) > form.tolerance).sum(1)
        best = [clocks[place] for place in np.flatnonzero(misses <= misses.min() + len(self.values) // 1000)]
        if UNITS[form.unit].length < DAY:
            if best[0] == clocks[0] != ("UTC", 0):
                best = best[:1]
            delays = [
                minutes * MINUTE for minutes in ((0, -2, 2, -4) if form.unit == "minute" else (0, -2, 2))
            ]
            forms = [replace(form, zone=zone, shifts=[shift + it for it in delays]) for zone, shift in best]
        else:
            forms = [self._by_the_day(form, best)]
        # A rare flag would otherwise fit as a function that is never anything but its usual value.
        allowed = (1 - FOLLOWING) * min(1, 5 * self._varied)
        return [it for it in forms if 1 - it.fits(self.times, self.values).mean() <= allowed]

    def _by_the_day(self, form: Periodic, best: list[Clock]) -> Periodic:
        """With room for summer time, and for a solstice that wanders."""
        middle = self.times[len(self.times) // 2 :][:1]
        shifts = [int((local_times(middle, zone) - middle)[0]) + shift for zone, shift in best]
        shifts = [shift for shift in shifts if abs(shift) < DAY] or shifts[:1]
        room = 3 * DAY if form.unit == "solstice" else HOUR + 35 * MINUTE
        return replace(form, shifts=[shifts[0], min(shifts) - room, max(shifts) + room])
