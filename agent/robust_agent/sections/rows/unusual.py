"""How unlike the usual rows each row is, and in what."""

import numpy as np

from robust_agent.core.arrays import Categories, Flags, Floats, Inputs
from robust_agent.drift.reference.cells import tally
from robust_agent.drift.wording import quoted
from robust_agent.features.known_words import fit_known_words
from robust_agent.features.neighbours import Neighbours
from robust_agent.features.text import Texts
from robust_agent.features.words import bag_of
from robust_agent.sections.display.wording import number, share

RARE = 0.01
"""A value counts once under this share of the usual rows are as far out on its side."""
_LEAST_SCALE = 0.05
"""Of the usual range: a value just past a hard limit is no wild one."""
_OUTSIDE = 10.0
_RIDGE = 0.02
_FEWEST_FOR_A_MIX, _MOST_IN_A_MIX = 500, 100
_REASONS = 3


def _surprise(rate: float) -> float:
    """Every kind of input is put on this scale: the log of how many times rarer than `RARE` a value is."""
    return max(0.0, float(np.log(RARE / rate)))


class _Tails:
    """Past each quantile the usual values are taken to thin out exponentially, so heavy tails are allowed."""

    def __init__(self, usual: Floats) -> None:
        usual = usual[np.isfinite(usual)]
        ends = np.quantile(usual, (RARE, 1 - RARE)) if len(usual) else np.full(2, np.nan)
        self.low, self.high = float(ends[0]), float(ends[1])
        least = _LEAST_SCALE * ((self.high - self.low) or abs(self.high) or 1)
        self._down, self._up = (
            max(least, float(np.median(past)) / np.log(2) if len(past) else 0)
            for past in (self.low - usual[usual < self.low], usual[usual > self.high] - self.high)
        )

    def above(self, values: Floats) -> Floats:
        return np.fmax((values - self.high) / self._up, 0)

    def __call__(self, values: Floats) -> Floats:
        return np.fmax((self.low - values) / self._down, self.above(values))


class _Mix:
    """Numbers that are each usual, but not together."""

    def __init__(self, usual: dict[str, Floats], tails: dict[str, _Tails]) -> None:
        self._tails = dict([it for it in tails.items() if it[1].low < it[1].high][:_MOST_IN_A_MIX])
        self.names = list(self._tails)
        placed = self._placed(usual)
        self._centre = np.nanmean(placed, axis=0)
        placed = np.nan_to_num(placed - self._centre)
        spread = placed.T @ placed / len(placed)
        precision = np.linalg.inv(spread + _RIDGE * np.diag(spread.diagonal()))
        # The residual of each given the others; one that they do not foretell is left to its own tails.
        foretold = precision.diagonal() * spread.diagonal() > 2
        self._residuals = precision / np.sqrt(precision.diagonal()) * foretold
        self._usual = _Tails(self._gaps(usual).max(axis=1))

    def __call__(self, numbers: dict[str, Floats]) -> Floats:
        return self._usual.above(self._gaps(numbers).max(axis=1))

    def describe(self, numbers: dict[str, Floats]) -> str:
        first = int(self._gaps(numbers)[0].argmax())
        weights = np.abs(self._residuals[:, first])
        weights[first] = 0
        names = self.names[first], self.names[int(weights.argmax())]
        return " does not go with ".join(f"{name} {number(numbers[name][0])}" for name in names)

    def _placed(self, numbers: dict[str, Floats]) -> Floats:
        return np.column_stack(
            [((numbers[name] - it.low) / (it.high - it.low)).clip(0, 1) for name, it in self._tails.items()]
        )

    def _gaps(self, numbers: dict[str, Floats]) -> Floats:
        placed = self._placed(numbers) - self._centre
        absent = np.isnan(placed)
        gaps: Floats = np.abs(np.where(absent, 0, placed) @ self._residuals)
        if absent.any():
            gaps[absent @ (np.abs(self._residuals) > 0.1 * np.abs(self._residuals).max(axis=0))] = 0
        return gaps


class _Text:
    ASPECTS = ("length", "script", "unknown", "misspelt")

    def __init__(self, usual: Texts) -> None:
        bag, scripts = bag_of(usual.column), usual.scripts()
        self._known, counts = fit_known_words(bag), tally(scripts)
        self._scripts = (counts + 0.5) / (counts.sum() + 1)
        # On a log scale, so that a text can be far too short too.
        self._tails = {"length": _Tails(np.log(usual.lengths()))}
        if self._known:
            own = zip(("unknown", "misspelt"), self._known.strangers(bag, own=True), strict=True)
            self._tails |= {aspect: _Tails(counts) for aspect, counts in own}

    def surprises(self, texts: Texts) -> dict[str, Floats]:
        found = {"length": self._tails["length"](np.log(texts.lengths()))}
        found["script"] = np.append(np.log(RARE / self._scripts).clip(0), 0)[texts.scripts().codes]
        for aspect, counts in self._strange(texts).items():
            found[aspect] = self._tails[aspect].above(counts).clip(max=_OUTSIDE)
        return found

    def reason(self, aspect: str, text: Texts) -> str:
        if aspect == "script":
            code = (scripts := text.scripts()).codes[0]
            return f"has the script {quoted(scripts.values[code])}, which is rare"
        usual = self._tails[aspect]
        if aspect == "length":
            low, high = np.exp([usual.low, usual.high])
            return f"has {text.lengths()[0]:,.0f} characters (usually {low:,.0f} to {high:,.0f})"
        count = self._strange(text)[aspect][0]
        return f"has {count:.0f} {aspect} word{'' if count == 1 else 's'} (usually at most {usual.high:.0f})"

    def _strange(self, texts: Texts) -> dict[str, Floats]:
        counts = self._known.strangers(bag_of(texts.column)) if self._known else ()
        return dict(zip(("unknown", "misspelt"), counts, strict=False))


class Usual:
    """`moving`: calendar inputs and counters, whose values say nothing unless they are missing."""

    def __init__(
        self, inputs: Inputs, rows: int, neighbours: dict[str, Neighbours], moving: set[str]
    ) -> None:
        self._rows, self._neighbours = rows, neighbours
        self._missing = {name: self._rate(int(flags.sum())) for name, flags in _missing(inputs).items()}
        self._tails = {name: _Tails(it) for name, it in inputs.numeric.items() if name not in moving}
        self._counts = {
            name: dict(zip(it.values, tally(it).tolist(), strict=True))
            for name, it in inputs.categorical.items()
            if name not in moving
        }
        self._texts = {name: _Text(it) for name, it in inputs.text.items()}
        varying = sum(it.low < it.high for it in self._tails.values())
        self._mix = _Mix(inputs.numeric, self._tails) if varying > 1 and rows >= _FEWEST_FOR_A_MIX else None

    def ranks(self, inputs: Inputs, rows: int) -> Floats:
        """Higher for a more unusual row, and NaN for one with nothing rare. Its worst input counts most."""
        worst, total = np.zeros(rows), np.zeros(rows)
        for surprise in self._surprises(inputs).values():
            worst, total = np.maximum(worst, surprise), total + surprise
        return np.where(worst > 0, worst + 0.1 * (total - worst), np.nan)

    def describe(self, row: Inputs) -> str:
        found = {key: float(surprise[0]) for key, surprise in self._surprises(row).items()}
        keys = sorted(found, key=lambda key: -found[key])[:_REASONS]
        shown = [key for key in keys if found[key] > found[keys[0]] / 4]
        return "; ".join(self._reason(*key, row) for key in shown)

    @np.errstate(over="ignore", invalid="ignore")
    def _surprises(self, inputs: Inputs) -> dict[tuple[str, str], Floats]:
        found = {("number", name): tails(inputs.numeric[name]) for name, tails in self._tails.items()}
        if self._mix:
            found["mix", ""] = self._mix(inputs.numeric)
        for name in self._counts:
            found["category", name] = self._of_categories(name, inputs.categorical[name])
        for name, neighbours in self._neighbours.items():
            usual = _Tails(neighbours.usual.astype(np.float64))
            found["vector", name] = usual.above(neighbours.novelty(inputs.vector[name]))
        for name, text in self._texts.items():
            found |= {(aspect, name): its for aspect, its in text.surprises(inputs.text[name]).items()}
        for name, flags in _missing(inputs).items():
            if flags.any():
                found["missing", name] = np.where(flags, _surprise(self._missing[name]), 0)
        found |= {("outside", name): np.where(flags, _OUTSIDE, 0) for name, flags in inputs.outside.items()}
        return {key: np.minimum(surprise, 1e300) for key, surprise in found.items()}

    def _rate(self, count: int) -> float:
        return (count + 0.5) / (self._rows + 1)

    def _of_categories(self, name: str, column: Categories) -> Floats:
        """By the share of rows in categories at most as common, so that one of many rare ones is not rare."""
        counts = self._counts[name]
        ordered = np.sort(list(counts.values()))
        own = np.array([counts.get(value, 0) for value in column.values], np.int64)
        # A new value is as likely as one that was seen once (Good-Turing).
        below = np.append(0, ordered.cumsum())[np.searchsorted(ordered, np.maximum(own, 1), "right")]
        rates = (np.where(own, below, below / 2) + 0.5) / (self._rows + 1)
        surprise: Floats = np.append(np.log(RARE / rates).clip(0), 0)[column.codes]
        return surprise

    def _reason(self, kind: str, name: str, row: Inputs) -> str:
        if kind == "number":
            usual = self._tails[name]
            ends = number(usual.low) + (f" to {number(usual.high)}" if usual.high > usual.low else "")
            return f"{name} is {number(row.numeric[name][0])} (usually {ends})"
        if kind == "category":
            value = (column := row.categorical[name]).values[column.codes[0]]
            count = self._counts[name].get(value, 0)
            return f"{name} is {quoted(value)} ({f'usually {share(count / self._rows)}' if count else 'new'})"
        if kind in _Text.ASPECTS:
            return f"{name} {self._texts[name].reason(kind, row.text[name])}"
        if kind == "mix":
            assert self._mix
            return self._mix.describe(row.numeric)
        if kind == "missing" and row.wrong_type.get(name, [False])[0]:
            return f"{name} is of the wrong type"
        words = {
            "vector": "is far from the usual ones",
            "missing": "is missing",
            "outside": "is outside the domain",
        }
        return f"{name} {words[kind]}"


def _missing(inputs: Inputs) -> dict[str, Flags]:
    return (
        {name: np.isnan(values) for name, values in inputs.numeric.items()}
        | {name: column.codes < 0 for name, column in inputs.categorical.items()}
        | {name: np.isnan(vectors[:, :1]).all(axis=1) for name, vectors in inputs.vector.items()}
        | {name: texts.column.is_null().to_numpy() for name, texts in inputs.text.items()}
    )
