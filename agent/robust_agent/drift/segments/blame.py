"""Whether an alarm of the whole stream is the doing of one value."""

import numpy as np

from robust_agent.core.arrays import Floats, Ints
from robust_agent.drift.segments.judging import Finding, scatter
from robust_agent.drift.segments.overlap import Rounds
from robust_agent.drift.segments.round import Round
from robust_agent.drift.segments.state import SLOW, SLOW_NOISE, UNNAMED, Open

_SIGMAS, _SIGMAS_OF_WANDER = 3.5, 6.0
"""The alarm has been paid for. These only keep it from being laid at the wrong door."""
_LEAST_PART = 0.3
_LEAST_EFFECT = 0.04
_ONE_BLOCK = 6.3
"""What a single block is worth at most, in which one version hands over to the next."""


def explaining(rounds: Rounds, columns: Ints, climate: dict[str, Floats]) -> Open | None:
    """An open change of the same input that accounts for the alarm, while the other values stay put."""
    for name, round in rounds.of.items():
        yardstick, rows = round.yardstick, round.contrasts.rows
        its = [it for it in round.table.open if yardstick.columns[it.key] in yardstick.of_input(columns[0])]
        without = np.isin(np.arange(len(rows)), [held.slot for held in its])
        if not its or round.rest_moved(without, columns, climate.get(name, round.climate[columns])):
            continue
        column = yardstick.columns[its[0].key]
        # Its recovery is a step too.
        effects = (max(abs(it.level), abs(round.distances[it.slot, column])) * rows[it.slot] for it in its)
        if _is_enough(round, column, sum(effects) / rows.sum(), of_both=False):
            return its[0]
    return None


def suspect(rounds: Rounds, columns: Ints) -> Finding | None:
    """A value that has left its peers far enough to raise the alarm, while they stay put."""
    found = [it for round in rounds.of.values() for it in _suspects(round, columns)]
    best = max(
        found, key=lambda it: it.round.explains(it.slot, it.column) / it.round.noise[it.column], default=None
    )
    return best and rounds.best_account(best)


def _suspects(round: Round, columns: Ints) -> list[Finding]:
    yardstick, contrasts = round.yardstick, round.contrasts
    usable = contrasts.worth > (_ONE_BLOCK if round.of_versions else 1)
    usable[UNNAMED] = False
    table, doubt = round.table, round.offset_variance(wary=False)
    # A value that is known to be at fault needs less to be believed.
    sigmas = np.where(round.changed.any(axis=1), _SIGMAS, _SIGMAS_OF_WANDER)[:, None]
    wander, least = sigmas**2 * round.wander(wary=False)[0], yardstick.least(round.noise) / 2
    margins = np.zeros_like(round.distances)
    for distances, shares in (
        (round.distances, 1 / contrasts.worth.clip(1e-6)),
        (table.cells[SLOW], table.by_value[SLOW_NOISE]),
    ):
        limits = np.sqrt(_SIGMAS**2 * (round.row_variance * shares[:, None] + doubt) + wander)
        margins = np.maximum(margins, distances * np.sign(round.distances) / np.maximum(limits, least))
    margins *= usable[:, None] & yardstick.judged & ~round.changed
    found = []
    for column in columns.tolist():
        needed = scatter(_SIGMAS * margins[usable, column])
        ranked = sorted(
            np.flatnonzero(margins[:, column] > needed).tolist(), key=lambda it: -margins[it, column]
        )
        for slot in ranked[:3]:
            distance, rows = float(round.distances[slot, column]), contrasts.rows
            without = round.changed[:, column] | (np.arange(len(rows)) == slot)
            own = round.moves[slot, column] - round.climate[column]
            # Of two values, either is far from the other.
            itself = rows[slot] <= rows.sum() / 2 if np.isnan(own) else own / distance >= 0.5
            if (
                itself
                and yardstick.sides[int(distance < 0), column]
                and _is_enough(round, column, abs(distance) * rows[slot] / rows.sum(), of_both=True)
                and not round.rest_moved(without, columns, round.climate[columns])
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
