"""The faults that an input's values suggest, and the rows in which to look for them."""

from collections.abc import Callable, Iterable, Iterator
from difflib import SequenceMatcher
from functools import cache, partial
from itertools import combinations

import numpy as np

from robust_agent.causes import faults
from robust_agent.causes.bench import Bench, Trial, Tried
from robust_agent.causes.faults import Fault, Form
from robust_agent.causes.scopes import Scan, Scope, rising, standing_out
from robust_agent.causes.table import Sample, Table, commonest, places_in
from robust_agent.causes.usual import MOST_CATEGORIES, Margin
from robust_agent.core.arrays import Flags, Floats

UNUSUAL = 2.5
"""Nats of misfit. A fault must find as many, and mend as many."""
_STANDS_OUT = 25
_RARE, _MOST = 0.03, 0.9
_ODD_INPUTS, _SWAPS_TRIED = 4, 8
_STEPS, _STRIDES = (0.4, 0.2, 0.1, 0.05), (1, 1, 1, 2, 2, 4)
_FACTORS = np.array([*10.0 ** np.arange(1, 10), 60, 3600])
_NEAR, _AS_GOOD = 0.2, 3
"""A well-known factor is taken if its logarithm is so near to the fitted one's, and it loses so few nats."""
_SHARES = 0.05, 0.8
_ONSETS = np.arange(16) / 18


def scope_of(bench: Bench, scan: Scan, now: Sample, features: Floats, column: int) -> Scope:
    """Where the input is least like what it was."""
    usual, values = bench.usual, now.values[:, column]
    if column in usual.margins:
        then = usual.residuals(column)
        size = np.sqrt(np.mean(np.nan_to_num(then) ** 2)) + 0.02
        residuals = usual.margins[column].scores(values) - usual.expected(column, features)
        pairs = [
            (its(then / size), its(residuals / size)) for its in (np.arcsinh, lambda its: np.log1p(its**2))
        ]
    else:
        levels = usual.levels[column]
        before, after = (places_in(levels, its) for its in (usual.then.values[:, column], values))
        shares = [np.bincount(its, minlength=len(levels) + 2) / len(its) + 0.01 for its in (before, after)]
        surplus = np.log(shares[1] / shares[0])
        pairs = [(surplus[before], surplus[after])]
    known = [(then[~np.isnan(then)], signal) for then, signal in pairs]
    signals = [np.nan_to_num((its - then.mean()) / max(then.std(), 0.2)) for then, its in known if len(then)]
    found = [scan.best(signal, standing_out, but=column) for signal in signals]
    scope, strength = max(found, key=lambda its: its[1], default=(scan.whole, 0))
    return scope if strength > _STANDS_OUT else scan.whole


def of_single_values(bench: Bench, scan: Scan, now: Sample, column: int) -> Iterator[Fault]:
    """Those that mark the rows they touch: a value is missing, is always the same, or is absurd."""
    usual, values = bench.usual, now.values[:, column]
    then, margin = usual.then.values[:, column], usual.margins.get(column)
    marks: list[tuple[Form, Callable[[Floats], Flags], float]] = [("missing", np.isnan, np.nan)]
    levels = commonest(values, MOST_CATEGORIES)
    before, after = (
        np.bincount(places_in(levels, its), minlength=len(levels) + 2) / len(its) for its in (then, values)
    )
    value = levels[(after - 1.5 * before)[: len(levels)].argmax()] if len(levels) else np.nan
    marks.append(("stuck", partial(np.equal, value), value))
    if margin and margin.high > margin.low:
        middle, reach = (margin.high + margin.low) / 2, 1.5 * (margin.high - margin.low)
        marks.append(("wild", lambda its: (np.abs(its - middle) > reach) & (its != value), np.nan))
    for form, is_it, value_read in marks:
        marked, was = is_it(values), float(is_it(then).mean())
        if marked.mean() < was + 0.005 or was > _MOST:
            continue
        scope, strength = scan.best((marked - was) / np.sqrt(was * (1 - was) + 0.01), rising, but=column)
        if strength < _STANDS_OUT or not (inside := scope.of(now.values)).any():
            continue
        share, was = float(marked[inside].mean()), float(is_it(then[usual.like(scope)]).mean())
        if share > was + (0.15 if form == "stuck" and was > _RARE else 0.02):
            value_read = float(np.median(values[inside & marked])) if form == "wild" else value_read
            fault = faults.lost(form, column, scope, usual, is_it, (share, was, value_read))
            alone = (
                margin is not None
                and (inside & marked).sum() > 60
                and share > 0.1 + 1.5 * usual.most_repeated(column, scope, value)
            )
            fault = fault._replace(evident=form == "missing" or (form == "stuck" and alone))
            sign = _capping(then, values[inside], value) if form == "stuck" and margin else 0
            yield faults.capped(fault, usual, sign) if sign else fault


def _capping(then: Floats, now: Floats, value: float) -> int:
    """1 if all that used to be above the value now reads as it, -1 if all below, or else 0."""
    for sign in (1, -1):
        share, due = np.mean(now == value), np.mean(sign * then >= sign * value)
        if np.nanmax(sign * now) == sign * value and share < _MOST and 2 / 3 < due / share < 3 / 2:
            return sign
    return 0


def of_number(trial: Trial, column: int) -> Iterator[Tried]:
    usual, scope, misfit = trial.bench.usual, trial.scope, trial.misfit(column)
    read, earlier = trial.values[:, column], usual.like(scope)
    true = usual.then.values[earlier, column]
    if misfit.sum() < UNUSUAL or min(np.count_nonzero(~np.isnan(its)) for its in (read, true)) < 10:
        return
    now, then = Margin(read), Margin(true)
    (level, spread), (was, spread_was) = now.level_and_spread, then.level_and_spread
    if then.low == then.high:
        return  # Nothing says what it should look like.
    # Where the other inputs have really moved, so should this one have.
    guesses = [usual.typical(column, its) for its in (trial.features, usual.features_then[earlier])]
    due = was + guesses[0].mean() - guesses[1].mean()
    moved = partial(faults.rescaled, column=column, scope=scope)
    yield _refined(
        trial, lambda by: moved("offset", factor=1, offset=by), [level - was, level - due], spread_was
    )
    if not (spread and spread_was):
        return
    ratios = [
        spread / spread_was,
        *(level / its for its in (was, due) if abs(its) > spread_was / 2 and level),
    ]
    sign = float(np.sign(ratios[-1]))
    starts = list(np.log(np.abs(ratios)))
    step = spread_was / (spread_was + abs(was))
    scaled = _refined(trial, lambda by: moved("scale", factor=sign * np.exp(by), offset=0), starts, step)
    yield _rounded(trial, scaled, [(its, 0) for its in (-1, *_FACTORS, *1 / _FACTORS)])
    if misfit[[1, 3, 4]].sum() > UNUSUAL:
        ratio = ratios[0]
        starts = [level - ratio * was, level - ratio * due]
        converted = _refined(trial, lambda by: moved("unit", factor=ratio, offset=by), starts, spread)
        yield _rounded(trial, converted, faults.TEMPERATURES)
        yield trial.tried(faults.reshaped(column, scope, now, then))
        excess = np.nanvar(read - guesses[0]) - np.nanvar(true - guesses[1])
        if excess > 0.05 * spread_was**2:
            # Noise leaves the level where a season could have put it.
            if abs(np.nanmean(read) - np.nanmean(true)) < np.sqrt(excess) / 4 + 2 * spread_was:
                yield trial.tried(faults.noisy(column, scope, usual, float(np.sqrt(excess))))
            yield from _in_some_rows(trial, column, np.nanmean(true), excess)
    if misfit[3] > UNUSUAL > misfit[:2].sum():
        yield trial.tried(faults.scrambled(column, scope, usual))


def _in_some_rows(trial: Trial, column: int, level: float, excess: float) -> Iterator[Tried]:
    """As from one bad replica. How far the mean has moved gives the share; the variance, an offset."""
    usual, read = trial.bench.usual, trial.values[:, column]
    moved, density = np.nanmean(read) - level, usual.density(column, trial.features)
    known = [*((its, 0.0) for its in (-1, *_FACTORS, *1 / _FACTORS)), *faults.TEMPERATURES]
    ways = [
        (factor, offset, float(share))
        for factor, offset in (*known, (1.0, moved + excess / moved))
        if _SHARES[0] < (share := moved / ((factor - 1) * level + offset)) < _SHARES[1]
    ]
    if ways:
        likeliest = max(ways, key=lambda its: np.nansum(np.log(np.add(*faults.mixture(density, read, *its)))))
        yield trial.tried(faults.partly(column, trial.scope, usual, *likeliest))


def of_creep(
    bench: Bench, now: Sample, features: Floats, column: int, trials: Callable[[Scope], Trial]
) -> Iterator[Tried]:
    """An offset that grows with time, where that describes the input better than any step."""
    usual, (clock,) = bench.usual, bench.table.having("clock")
    known = np.flatnonzero(~np.isnan(now.values[:, column]))
    if column not in usual.margins or len(known) < 100 or not np.ptp(times := now.values[known, clock]):
        return
    astray = now.values[known, column] - usual.typical(column, features[known])
    ramps = (times - _ONSETS[:, None]).clip(0)
    slopes = ramps @ astray / (np.vecdot(ramps, ramps) + 1e-9)
    explained = slopes * (ramps @ astray)
    steps = standing_out(astray[::-1].cumsum(), np.arange(1.0, len(known) + 1))
    if explained.max() < steps.max() + _STANDS_OUT * (astray @ astray - explained.max()) / len(known):
        return
    onset, slope = _ONSETS[explained.argmax()], slopes[explained.argmax()]
    trial = trials(Scope(int(np.searchsorted(now.values[:, clock], onset)), len(now)))
    creeping = partial(faults.creeping, column, clock, trial.scope, onset)
    yield _refined(trial, creeping, [slope * (1 - onset)], usual.margins[column].spread)


def of_category(trial: Trial, column: int) -> Iterator[Tried]:
    """Some values stand for others. Names, shares and labels all say which."""
    bench, values = trial.bench, trial.values[:, column]
    levels, read = bench.usual.levels[column], commonest(values, MOST_CATEGORIES)
    then = bench.usual.then.values[bench.usual.like(trial.scope), column]
    new = ~np.isin(read, then)
    is_odd = trial.misfit(column).sum() >= UNUSUAL or np.isin(values, read[new]).mean() > _RARE
    if not (is_odd and len(levels) and len(read)):
        return
    if new.any() and (in_order := _in_order(bench.table, read, levels)):
        yield trial.tried(faults.recoded(column, trial.scope, in_order)._replace(evident=True))
    rows, was = values == read[:, None], (then == levels[:, None]).mean(1) + 1e-3
    gone = (values == levels[:, None]).mean(1) < was / 4
    scores = -3 * np.abs(np.log((rows.mean(1)[:, None] + 1e-3) / was))
    if trial.labelled:
        outputs = trial.outputs(
            [column], np.broadcast_to(levels[:, None, None], (len(levels), len(values), 1))
        )
        scores += (rows * trial.weights) @ np.array([trial.gains(its[None]) for its in outputs]).T
    for at, to in np.argwhere(new[:, None] & gone):
        likeness = _likeness(bench.table.word(read[at]), bench.table.word(levels[to]))
        # Nearly the same name outweighs the labels, which another fault may mislead.
        scores[at, to] += 4 + 20 * likeness + 2000 * likeness**4
    scores[new[:, None] & ~gone] = -np.inf
    same = read[:, None] == levels
    scores -= np.where(same.any(1), np.where(same, scores, 0).sum(1) + 2, 0)[:, None]
    true_of = {}
    while scores.max() > 0:
        row, level = np.unravel_index(scores.argmax(), scores.shape)
        true_of[float(read[row])], scores[row], scores[:, level] = float(levels[level]), -np.inf, -np.inf
    if renamed := {code: true for code, true in true_of.items() if code in read[new]}:
        yield trial.tried(faults.recoded(column, trial.scope, renamed)._replace(evident=True))
    if true_of != renamed:
        yield trial.tried(faults.recoded(column, trial.scope, true_of))


def of_pairs(trial: Trial) -> Iterator[Tried]:
    """Two inputs have changed places. The model may ignore one of them."""
    bench, found, alone = trial.bench, [], cache(trial.misfit_alone)
    for kind in (bench.usual.margins, bench.usual.levels):
        columns = sorted(kind, key=lambda its: its not in bench.suspects)[:30]
        oddest = sorted(columns, key=lambda its: -trial.misfit(its).sum())
        odd = [its for its in oddest[:_ODD_INPUTS] if trial.misfit(its).sum() > UNUSUAL]
        for pair in combinations(columns, 2) if set(odd) & set(bench.suspects) else ():
            if (
                pair[0] in bench.suspects
                and set(pair) & set(odd)
                and set(pair) <= set(oddest[: 3 * _ODD_INPUTS])
            ):
                found.append((sum(alone(a, b) - alone(a, a) for a, b in (pair, pair[::-1])), pair))
    for worse, pair in sorted(found)[:_SWAPS_TRIED]:
        if worse < UNUSUAL:
            yield trial.tried(faults.swapped(*pair, trial.scope))


def of_versions(bench: Bench, now: Sample) -> Iterator[Fault]:
    """The model itself answers otherwise."""
    column = len(bench.table.columns) - 1
    (earlier,) = commonest(bench.table.then.values[:, column], 1)
    if scope := bench.table.unannounced:
        yield faults.recoded(column, scope, {len(bench.table.words) - 1: earlier}, "version")
        return
    for version in commonest(now.values[:, column], 5) if bench.surrogate.tells_versions else ():
        start = int(np.argmax(now.values[:, column] == version))
        scope = Scope(start if start > len(now) // 50 else 0, len(now), column, version)
        yield faults.recoded(column, scope, {version: earlier}, "version")


def _refined(trial: Trial, fault: Callable[[float], Fault], starts: Iterable[float], unit: float) -> Tried:
    """The inputs suggest a size, and the labels correct it: the season moves an input too."""

    def tried(size: float) -> tuple[Tried, float]:
        return trial.tried(fault(size)), size

    best = max(map(tried, starts), key=lambda its: its[0].evidence)
    for step in _STEPS if trial.labelled else ():
        if best[0].by_labels < (0 if step < _STEPS[0] else -5):
            break
        for sign in (1, -1):
            before = best
            for stride in _STRIDES:
                found = tried(best[1] + sign * stride * step * unit)
                # Labels alone can ask for a size at which the input looks no better than before.
                is_astray = found[0].by_inputs.sum() < 2 * UNUSUAL < best[0].by_inputs.sum()
                if is_astray or not found[0].evidence > best[0].evidence + 0.05:
                    break
                best = found
            if best is not before:
                break
    return best[0]


def _rounded(trial: Trial, fitted: Tried, known: Iterable[tuple[float, ...]]) -> Tried:
    """A factor of 98 is most likely one of 100, and that tells where to look."""
    form, (column,), scope, (factor, _) = fitted.fault[:4]
    for its in known:
        if abs(factor / its[0] - 1) < _NEAR:
            tried = trial.tried(faults.rescaled(form, column, scope, *its))
            if tried.evidence > fitted.evidence - _AS_GOOD - 0.01 * abs(fitted.evidence):
                return fitted._replace(fault=tried.fault)
    return fitted


def _in_order(table: Table, read: Floats, levels: Floats) -> dict[float, float]:
    """An input with few numbers is taken for a category, and can be shifted or scaled all the same."""
    try:
        now, then = (sorted(its, key=lambda code: float(table.word(code))) for its in (read, levels))
        return {code: true for code, true in zip(now, then, strict=True) if code != true}
    except ValueError:  # They are words, or not as many.
        return {}


def _likeness(first: str, second: str) -> float:
    """1 for the same word, and 0 for no more alike than any two."""
    first, second = sorted((first[:60].casefold(), second[:60].casefold()), key=len)
    # A short word has too few letters to be found alike once it has gained a prefix or a suffix.
    affixed = 0.6 if second.startswith(first) else 0.4 if second.endswith(first) else 0
    return max(2 * SequenceMatcher(None, first, second).ratio() - 1, affixed)
