"""The ways in which an input can reach a model wrong, each with its undoing."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from robust_agent.causes.scopes import Scope
from robust_agent.causes.table import places_in
from robust_agent.causes.usual import Margin, Usual
from robust_agent.core.arrays import Flags, Floats

Form = Literal[
    "offset", "creep", "scale", "unit", "reshaped", "noise", "scrambled", "missing", "stuck",
    "capped", "wild", "swapped", "recoded", "version",
]  # fmt: skip
TEMPERATURES: dict[tuple[float, ...], str] = {
    (1.8, 32.0): "Fahrenheit for Celsius",
    (1 / 1.8, -32 / 1.8): "Celsius for Fahrenheit",
}
_GRID = (np.arange(32) + 0.5) / 32


class Fault(NamedTuple):
    form: Form
    columns: tuple[int, ...]
    scope: Scope
    facts: tuple[float, ...]
    """What its form needs to be told in words."""
    mend: Callable[[Floats, Floats], Floats]
    """From rows, and quantiles by candidate and row, to the true values by candidate, row and column."""
    touches: Callable[[Floats], Flags] = lambda values: np.ones(len(values), bool)
    """Within its scope."""
    lost: bool = False
    """The true values can only be guessed."""
    evident: bool = False
    """No real shift looks like it."""
    share: float = 1
    """Of the rows in its scope, where nothing tells which."""

    def rows(self, values: Floats) -> Flags:
        return self.scope.of(values) & self.touches(values)


def rescaled(form: Form, column: int, scope: Scope, factor: float, offset: float) -> Fault:
    """It reads `factor` times the true value, plus `offset`."""
    return _mapped(form, column, scope, (factor, offset), lambda read: (read - offset) / factor)


def partly(column: int, scope: Scope, usual: Usual, factor: float, offset: float, share: float) -> Fault:
    """Some rows are rescaled. Each is undone with the chance that it is one of them."""

    def mend(values: Floats, shares: Floats) -> Floats:
        read, density = values[:, column], usual.density(column, usual.features(values))
        sound, broken = mixture(density, read, factor, offset, share)
        return np.where(shares * (sound + broken) < broken, (read - offset) / factor, read)[..., None]

    form: Form = "offset" if factor == 1 else "unit" if offset else "scale"
    return rescaled(form, column, scope, factor, offset)._replace(mend=mend, lost=True, share=share)


def mixture(
    density: Callable[[Floats], Floats], read: Floats, factor: float, offset: float, share: float
) -> tuple[Floats, Floats]:
    """How likely each value is to be read: from a sound row, and from a rescaled one."""
    return (1 - share) * density(read), share * density((read - offset) / factor) / abs(factor)


def creeping(column: int, clock: int, scope: Scope, onset: float, last: float) -> Fault:
    """An offset that grows evenly from nothing at the `onset` to `last`, as that of an ageing sensor does."""

    def mend(values: Floats, _: Floats) -> Floats:
        grown = (values[:, clock] - onset).clip(0) / (1 - onset)
        return np.asarray(values[:, column] - last * grown)[None, :, None]

    return Fault("creep", (column,), scope, (last,), mend, lambda values: ~np.isnan(values[:, column]))


def reshaped(column: int, scope: Scope, now: Margin, then: Margin) -> Fault:
    """The order of the values is all that is right, as when a logarithm is taken or left out."""
    medians = float(np.median(now.sorted)), float(np.median(then.sorted))
    return _mapped("reshaped", column, scope, medians, lambda read: then.values(now.scores(read)))


def recoded(column: int, scope: Scope, true_of: dict[float, float], form: Form = "recoded") -> Fault:
    read = np.array(sorted(true_of))
    true = np.array([*(true_of[its] for its in read), np.nan, np.nan])
    pairs = tuple(code for pair in true_of.items() for code in pair)
    fault = _mapped(form, column, scope, pairs, lambda values: true[places_in(read, values)])
    return fault._replace(touches=lambda values: np.isin(values[:, column], read))


def swapped(first: int, second: int, scope: Scope) -> Fault:
    return Fault("swapped", (first, second), scope, (), lambda values, _: values[None][..., [second, first]])


def lost(
    form: Form,
    column: int,
    scope: Scope,
    usual: Usual,
    is_it: Callable[[Floats], Flags],
    facts: tuple[float, ...],
) -> Fault:
    """Some values say nothing of the true ones. The facts begin with their share now, and then."""
    now, then = facts[:2]
    genuine = then * (1 - now) / (now * (1 - then))

    def mend(values: Floats, shares: Floats) -> Floats:
        drawn = usual.draws(column, usual.features(values), ((shares - genuine) / (1 - genuine)).clip(0))
        return np.where(shares < genuine, values[:, column], drawn)[..., None]

    return Fault(form, (column,), scope, facts, mend, lambda values: is_it(values[:, column]), lost=True)


def scrambled(column: int, scope: Scope, usual: Usual) -> Fault:
    return lost("scrambled", column, scope, usual, lambda its: ~np.isnan(its), (1, 0))


def noisy(column: int, scope: Scope, usual: Usual, size: float) -> Fault:
    mend = _drawing(column, usual, lambda true, read: ((true - read) / size) ** 2 / 2)
    return Fault("noise", (column,), scope, (size,), mend, lambda its: ~np.isnan(its[:, column]), lost=True)


def capped(stuck: Fault, usual: Usual, sign: int) -> Fault:
    """The true values lie above the one that is read, or with a negative `sign` below it."""
    mend = _drawing(stuck.columns[0], usual, lambda true, read: np.where(sign * (true - read) < 0, 50.0, 0))
    return stuck._replace(form="capped", mend=mend)


def _drawing(
    column: int, usual: Usual, surprise: Callable[[Floats, Floats], Floats]
) -> Callable[[Floats, Floats], Floats]:
    """Among the usual values, by the negative log chance that each would be read as it was."""

    def mend(values: Floats, shares: Floats) -> Floats:
        grid = usual.draws(column, usual.features(values), _GRID[:, None])
        surprises = surprise(grid, values[:, column])
        chances = np.exp(surprises.min(0) - surprises).cumsum(0)
        places = np.array([(its * chances[-1] > chances).sum(0) for its in shares])
        return np.take_along_axis(grid, places, 0)[..., None]

    return mend


def _mapped(
    form: Form, column: int, scope: Scope, facts: tuple[float, ...], true: Callable[[Floats], Floats]
) -> Fault:
    def mend(values: Floats, _: Floats) -> Floats:
        return true(values[:, column])[None, :, None]

    return Fault(form, (column,), scope, facts, mend, lambda values: ~np.isnan(values[:, column]))
