"""Which class a score is of, where the output does not say. The decisions beside the scores show it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any, Literal, NamedTuple

import numpy as np

from robust_agent.config.schema import Model
from robust_agent.core.errors import UserError

Of = Literal["positive", "negative", "winner"]

_CLEAR = 0.9
"""The share of decisions that a reading must explain. Rules may overrule a model in a few."""


@dataclass(frozen=True)
class Meaning:
    lone: Of | None = None
    """What a binary model's one number is the probability of. None: as its output's name suggests."""
    order: tuple[str, ...] = ()
    """The classes of a list of scores, if they are not in the declared order."""


class Example(NamedTuple):
    decision: str
    score: Any
    """A number, or a list with one for each class."""
    usual: Of | None
    """What outputs of these names hold, if they are a known container's."""


def settle(examples: Sequence[Example], model: Model) -> Meaning:
    lists = [example for example in examples if isinstance(example.score, list)]
    lone = [example for example in examples if not isinstance(example.score, list)]
    order = (_order_of_two if model.task == "binary" else _order)(lists, model) if lists else ()
    return Meaning(_lone(lone, model) if lone else None, order)


def _lone(examples: list[Example], model: Model) -> Of:
    yes = [example.score for example in examples if example.decision == model.positive]
    no = [example.score for example in examples if example.decision != model.positive]
    likeliest: Of = "negative" if yes and median(yes) < 0.5 else "winner"
    if not no or median(no) < 0.5 or max(no) <= (model.threshold or 0) or examples[0].usual == "positive":
        likeliest = "positive"
    if not (yes and no):
        return likeliest
    fits: dict[Of, float] = {
        "positive": _above(yes, no),
        "winner": _above(yes, [1 - score for score in no]),
        "negative": _above(no, yes),
    }
    best = max(fits, key=lambda reading: (fits[reading], reading == likeliest))
    if fits[best] >= _CLEAR:
        return best
    if model.threshold is not None:
        return "positive"
    raise UserError(
        "the number beside each predicted class does not follow the predictions, so its meaning is unknown. "
        "Set `scores: confidence` if it is the predicted class's probability, "
        f"or `scores: probabilities` if it is that of {model.positive!r}"
    )


def _above(higher: list[float], lower: list[float]) -> float:
    """The share of pairs that are in this order, or tie."""
    return float(np.searchsorted(np.sort(lower), higher, "right").mean() / len(lower))


def _order_of_two(examples: list[Example], model: Model) -> tuple[str, ...]:
    """Not by the higher score: a threshold can be far from a half."""
    positive = model.as_task().positive
    leads = [(it.decision == model.positive, it.score[positive] - it.score[1 - positive]) for it in examples]
    yes, no = ([lead for is_yes, lead in leads if is_yes == side] for side in (True, False))
    if yes and no:
        is_reversed = _above(yes, no) < 1 - _CLEAR
    else:
        cut = model.threshold or 0 if model.scores == "logits" else 2 * (model.threshold or 0.5) - 1
        is_reversed = median(yes) < cut if yes else median(no) > cut
    return model.classes[::-1] if is_reversed else ()


def _order(examples: list[Example], model: Model) -> tuple[str, ...]:
    votes = Counter((example.decision, example.score.index(max(example.score))) for example in examples)
    places = dict(pair for pair, _ in reversed(votes.most_common()))
    names = {place: name for name, place in places.items()}
    if len(names) < len(places) or sum(votes[pair] for pair in places.items()) < _CLEAR * len(examples):
        return ()  # The decision is not simply the highest score.
    unseen = [name for name in model.classes if name not in places]
    for order in (model.classes, tuple(sorted(model.classes))):
        if all(order[place] == name for place, name in names.items()):
            return order
    if len(unseen) > 1:
        raise UserError("the scores are not in the order of `classes`; list those in the model's own order")
    return tuple(names.get(place) or unseen[0] for place in range(len(model.classes)))
