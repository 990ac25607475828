"""Whether an alarm of the whole stream is the doing of one value."""

import math

import numpy as np

from robust_agent.core.arrays import Floats, Ints
from robust_agent.drift.segments.judging import Finding, bound, scatter
from robust_agent.drift.segments.overlap import Rounds
from robust_agent.drift.segments.round import Round
from robust_agent.drift.segments.state import SLOW, SLOW_NOISE, UNNAMED, Open

_MISPLACED = 0.002
"""The alarm has been paid for. This only bounds the chance of laying it at the wrong door."""
_WARINESS = 2.5
_FEWEST_ROWS = 3
_ROUNDS_FOR_WANDER = 7
_ROUNDS_TO_SHOW = 2
_LEAST_PART = 0.3
_LEAST_EFFECT = 0.04
_ONE_BLOCK = 6.3
"""What a single block is worth at most, in which one version hands over to the next."""


def explaining(rounds: Rounds, columns: Ints, climate: dict[str, Floats], *, anew: bool) -> Open | None:
    """An open change of the same input that accounts for the alarm, while the other values stay put.

    `climate` is where they stood when it came. `anew`: it has not been accounted for so far.
    """
    for name, round in rounds.of.items():
        yardstick, rows = round.yardstick, round.contrasts.rows
        its = [it for it in round.table.open if yardstick.columns[it.key] in yardstick.of_input(columns[0])]
        without = np.isin(np.arange(len(rows)), [held.slot for held in its])
        home = climate.get(name, round.climate[columns])
        # An old change makes no step. It explains only a distance from the reference.
        if anew and all(held.rounds > _ROUNDS_TO_SHOW for held in its):
            home = yardstick.mean[columns]
        if not its or round.rest_moved(without, columns, home):
            continue
        column = yardstick.columns[its[0].key]
        # Its recovery is a step too.
        effects = (max(abs(it.level), abs(round.distances[it.slot, column])) * rows[it.slot] for it in its)
        if _is_enough(round, column, sum(effects) / rows.sum(), of_both=False):
            return its[0]
    return None


def suspect(rounds: Rounds, columns: Ints, climate: dict[str, Floats]) -> Finding | None:
    """A value that has left its peers far enough to raise the alarm, while they stay put."""
    found = [
        it
        for name, round in rounds.of.items()
        for it in _suspects(round, columns, climate.get(name, round.climate[columns]))
    ]
    best = max(
        found, key=lambda it: it.round.explains(it.slot, it.column) / it.round.noise[it.column], default=None
    )
    return best and rounds.best_account(best)


def _suspects(round: Round, columns: Ints, climate: Floats) -> list[Finding]:
    yardstick, contrasts = round.yardstick, round.contrasts
    table, rows = round.table, contrasts.rows
    if round.takes_turns:  # A storm on a Sunday is not Sunday's doing.
        return []
    usable = contrasts.worth > (_ONE_BLOCK if round.of_versions else _FEWEST_ROWS)
    usable[UNNAMED] = False
    sigmas = math.sqrt(2 * math.log(max(1, usable.sum() * len(columns)) / _MISPLACED))
    # A value that is known to be at fault needs less to be believed.
    wander = np.where(round.changed.any(axis=1), 1, _WARINESS)[:, None] * round.wander(wary=False)[0]
    # What the first few rounds show of wander may be the start of this very fault.
    wander *= min(1.0, table.rounds / _ROUNDS_FOR_WANDER) ** 3
    wander, least = wander + round.offset_variance(wary=False), round.least(0.5)
    margins, sides = np.zeros_like(round.distances), np.sign(round.distances)
    for distances, shares in (
        (round.distances, 1 / contrasts.worth.clip(1e-6)[:, None]),
        (table.cells[SLOW], table.by_value[SLOW_NOISE, :, None]),
    ):
        limits = bound(sigmas, np.sqrt(round.row_variance * shares + wander), yardstick.jump * shares)
        margins = np.maximum(margins, distances * sides / np.maximum(limits, least))
    margins *= usable[:, None] & yardstick.judged & ~round.changed
    found = []
    for column in columns.tolist():
        passed = np.flatnonzero(margins[:, column] > scatter(sigmas * (margins * sides)[usable, column]))
        for slot in passed[np.argsort(-margins[passed, column], kind="stable")][:3].tolist():
            distance = float(round.distances[slot, column])
            without = round.changed[:, column] | (np.arange(len(rows)) == slot)
            own = round.moves[slot, column] - round.climate[column]
            # Of two values, either is far from the other.
            itself = rows[slot] <= rows.sum() / 2 if np.isnan(own) else own / distance >= 0.5
            if (
                itself
                and yardstick.sides[int(distance < 0), column]
                and not round.is_only_pace(slot, column)
                and not round.is_its_share(slot, column, distance)
                and _is_enough(round, column, abs(distance) * rows[slot] / rows.sum(), of_both=True)
                and not round.rest_moved(without, columns, climate)
            ):
                found.append(Finding(round, slot, column, distance))
                break
    return found


def _is_enough(round: Round, column: int, effect: float, *, of_both: bool) -> bool:
    """Of how far the whole is from the reference, or from its recent past."""
    yardstick, contrasts = round.yardstick, round.contrasts
    level = contrasts.rows @ contrasts.means[:, column] / contrasts.rows.sum()
    moved = contrasts.rows @ round.moves[:, column] / contrasts.rows.sum()
    departures = np.nan_to_num(np.abs([level - yardstick.mean[column], moved - round.climate[column]]))
    departure = departures.max() if of_both else departures.min()
    return bool(effect >= max(_LEAST_EFFECT * yardstick.deviation[column], _LEAST_PART * departure))
