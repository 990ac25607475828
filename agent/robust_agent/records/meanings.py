"""Whose probability a score is, where the rows tell.

Scores are stored as logged and turned into the positive class's when they are read. So what is learned
late, or set late, holds for the earlier rows too.
"""

from collections.abc import Iterable

import numpy as np
import polars as pl
from msgspec.structs import replace

from robust_agent.config.schema import Model, Scores
from robust_agent.core.arrays import Flags, Floats
from robust_agent.values.cells import is_empty
from robust_agent.values.columns import CLASS_SCORE, INPUT
from robust_agent.values.numbers import read_numbers

ENOUGH_ROWS = 20
"""Fewer rows tell nothing about a log."""
_HALF = 0.5 - 1e-6
_SCALES = ("percentages", "log_probabilities")
"""These are turned into probabilities before they are stored."""
_EXPLAINED: dict[Scores | None, str] = {
    "confidence": "The score is read as the probability of the predicted class (`scores: confidence`): "
    "whichever class is predicted, it is never below that class's even share.",
    "other_class": "The score is read as the probability of the other class (`scores: other_class`): "
    "it falls as the positive class is predicted.",
    "ignored": "The scores are not used: the highest is regularly that of another class than the predicted "
    "one. Log them by name, or list `classes` in their order.",
}


def meaning_key(model: Model) -> tuple[object, ...]:
    """What summaries rest on besides the task. Empty where the scores are read as they are stored."""
    return (model.scores, model.threshold) if model.scores in _EXPLAINED else ()


def explained(meaning: Scores | None) -> list[str]:
    return [_EXPLAINED[meaning]] if meaning in _EXPLAINED else []


def positive_scores(scores: Floats, negative: Flags, model: Model) -> Floats:
    """A binary model's scores as the positive class's. `negative`: where the other class was predicted."""
    if model.scores == "other_class":
        return 1 - scores
    if model.scores != "confidence":
        return scores
    # A winner has at least a half, so a lower score is the positive's already, as in a list of both.
    loser = negative if (model.threshold or 0) > 0.5 else negative & (scores > 0.5)
    return np.where(loser, 1 - scores, scores)


def is_open(model: Model) -> bool:
    """Whether the configuration leaves it to the rows."""
    return model.task in ("binary", "multiclass") and model.scores in (None, *_SCALES)


def as_told(model: Model, samples: Iterable[pl.DataFrame]) -> Model:
    """The samples are clean rows. Where one has the positive's scores, falling ones elsewhere are a fault."""
    found = {meaning for rows in samples for meaning in told(rows, model)} if is_open(model) else set()
    if "confidence" in found:
        return replace(model, scores="confidence")
    if model.scores is None and len(found) == 1 and found != {"probabilities"}:
        return replace(model, scores=found.pop())
    return model


def as_reference_tells(model: Model, rows: pl.DataFrame) -> Model:
    """A reference is often written by other code than the log, so its own rows come first."""
    if model.task != "binary" or model.scores not in (None, *_SCALES, "confidence", "other_class"):
        return as_told(model, [rows])
    return as_told(replace(model, scores=None), [rows]) if told(rows, model) else model


def told(rows: pl.DataFrame, model: Model) -> set[Scores]:
    """What each version's rows tell."""
    if rows.height < ENOUGH_ROWS or model.task not in ("binary", "multiclass"):
        return set()
    wanted = pl.selectors.by_name(
        "version", "prediction", "outcome", "score", INPUT + "score", require_all=False
    )
    rows = rows.select(wanted | pl.selectors.starts_with(CLASS_SCORE)).gather_every(rows.height // 50_000 + 1)
    tell = _binary if model.task == "binary" else _multiclass
    versions = rows.drop_nulls("prediction").partition_by("version")
    return {found for its in versions if its.height >= ENOUGH_ROWS and (found := tell(its, model))}


def _binary(rows: pl.DataFrame, model: Model) -> Scores | None:
    rows = rows.drop_nulls("score")
    scores, positive = rows["score"].to_numpy(), (rows["prediction"] == model.positive).to_numpy()
    outcome = rows.get_column("outcome", default=pl.Series([None] * rows.height, dtype=pl.String))
    return meaning_of(scores, positive, (outcome == model.positive).cast(pl.Float64).to_numpy())


def meaning_of(scores: Floats, positive: Flags, outcomes: Floats) -> Scores | None:
    """`positive`: where that class was predicted. `outcomes` are 1 where it was true, and NaN if unknown."""
    high, low = scores[positive], scores[~positive]
    fewer = min(len(high), len(low))
    if len(scores) < ENOUGH_ROWS or fewer < 3 or scores.min() == scores.max():
        return None
    if chance_higher(scores, positive.astype(np.float64)) < 0.001 and (high.min() < _HALF or fewer >= 50):
        return "other_class"
    # However high a threshold is, the positive class is not predicted among the other's lowest scores.
    mixed = (high <= np.quantile(low, 0.25)).sum() >= max(2, 0.05 * fewer)
    if low.min() < _HALF or not mixed:
        return "probabilities"
    missed = outcomes[~positive]
    known = min((missed == 0).sum(), (missed == 1).sum())
    rising = chance_higher(low, missed) > 0.5 + 1 / np.sqrt(max(known, 1))
    return "probabilities" if rising else "confidence"


def _multiclass(rows: pl.DataFrame, model: Model) -> Scores | None:
    columns = [rows.get_column(CLASS_SCORE + name, default=pl.Series()) for name in model.classes]
    if not any(map(is_empty, columns)):
        places = rows["prediction"].cast(pl.Enum(model.classes), strict=False).to_physical().cast(pl.Float64)
        order = score_order(pl.DataFrame(columns).to_numpy(), places.to_numpy())
        return "probabilities" if order is None else "ignored"
    # Where it is watched as an input, it stays one.
    if not model.features or "score" in model.features.names or INPUT + "score" not in rows.columns:
        return None
    return "confidence" if are_winners(read_numbers(rows[INPUT + "score"]).values, model) else None


def are_winners(scores: Floats, model: Model) -> bool:
    known = scores[~np.isnan(scores)]
    least = 1 / len(model.classes) - 0.01
    return len(known) >= ENOUGH_ROWS and bool(known.min() >= least and known.max() <= 1.001)


def chance_higher(scores: Floats, places: Floats) -> float:
    """That a row of the second class scores above a row of the first."""
    first, second = (np.sort(scores[(places == place) & ~np.isnan(scores)]) for place in (0, 1))
    if not (len(first) and len(second)):
        return 0.5
    below = np.searchsorted(first, second, "left") + np.searchsorted(first, second, "right")
    return float(below.mean() / (2 * len(first)))


def score_order(scores: Floats, places: Floats, least: float = 0.95) -> list[int] | None:
    """The class of each column of scores, if the answers' `places` show another order than the declared."""
    scores, places = scores[:5_000], places[:5_000]
    top = np.where(np.isnan(scores).any(axis=1), np.nan, scores.argmax(axis=1))
    if (top == places).mean() > 0.95:
        return None
    order = pairing(top, places, scores.shape[1], least)
    return None if order == list(range(scores.shape[1])) else order


def pairing(indices: Floats, places: Floats, classes: int, least: float) -> list[int] | None:
    """The class that each index goes with. None unless at least this share of the rows agree on it."""
    known = ~np.isnan(indices + places)
    pairs, counts = np.unique(indices[known] * classes + places[known], return_counts=True)
    order: dict[int, int] = {}
    for pair in pairs[np.argsort(-counts, kind="stable")].astype(int).tolist():
        if pair // classes not in order and pair % classes not in order.values():
            order[pair // classes] = pair % classes
    seen = len(order)
    # Indices that no row settles keep their own class, or take the only one left.
    left = set(range(classes)) - set(order.values())
    order |= {index: min(left) if len(left) == 1 else index for index in range(classes) if index not in order}
    if known.sum() < max(ENOUGH_ROWS, 3 * seen) or seen < 2 or len(set(order.values())) < classes:
        return None
    paired = np.array([order[index] for index in range(classes)])[indices[known].astype(int)]
    agree = paired == places[known]
    beyond_chance = kappa(paired, places[known]) > max(0.2, 4 / np.sqrt(len(agree)))
    return [order[index] for index in range(classes)] if agree.mean() >= least and beyond_chance else None


def kappa(first: np.ndarray, second: np.ndarray) -> float:
    """Cohen's: how far two columns of places agree beyond chance."""
    size = int(max(first.max(), second.max())) + 1
    ours, theirs = (np.bincount(its.astype(int), minlength=size) / len(its) for its in (first, second))
    chance = float(ours @ theirs)
    return (float((first == second).mean()) - chance) / (1 - chance) if chance < 1 else 0.0
