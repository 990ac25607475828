"""Free text. Its length and its script are lines like any other; `drift.vocabulary` watches its words."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import polars as pl

from robust_agent.core.arrays import Categories, Flags, Floats, Selection
from robust_agent.features.base import ENOUGH_ROWS, FeatureType, Role, register
from robust_agent.features.text_faults import TEXT_FAULTS
from robust_agent.features.words import READ_CHARS, UNSPACED, is_ascii
from robust_agent.tasks.base import Signal
from robust_agent.values.cells import as_text, sample

_ALPHABETS = "Latin Cyrillic Greek Arabic Hebrew Devanagari Bengali Tamil Thai Hangul Han".split()  # noqa: SIM905
_SCRIPTS = {name: rf"\p{{{name}}}" for name in _ALPHABETS} | {"Japanese": r"\p{Hiragana}\p{Katakana}"}
_NAMES = [*_SCRIPTS, "other", "no letters"]
_SCRIPT_CHARS = 200
_PHRASE, _SENTENCE = 3, 5
"""In words. Shorter texts that all differ are mostly people's names."""
_MOST_CATEGORIES = 200


@dataclass(frozen=True)
class Texts:
    column: pl.Series
    """Null where a text is missing or blank."""

    def __getitem__(self, rows: Selection) -> "Texts":
        if isinstance(rows, slice):
            return Texts(self.column[rows])
        return Texts(self.column.filter(rows) if rows.dtype == bool else self.column.gather(rows))

    def lengths(self) -> Floats:
        return self.column.str.len_chars().cast(pl.Float64).to_numpy()

    def scripts(self) -> Categories:
        """That of most letters. Han beside kana is Japanese."""
        heads = self.column.str.head(_SCRIPT_CHARS)
        lettered = heads.str.contains(r"\p{L}").fill_null(False).to_numpy()
        codes = np.where(lettered, 0, len(_NAMES) - 1).astype(np.int32)
        if len(rows := np.flatnonzero(lettered & ~is_ascii(heads))):
            codes[rows] = _commonest_script(heads.gather(rows))
        codes[self.column.is_null().to_numpy()] = -1
        return Categories(codes, _NAMES)


def _commonest_script(texts: pl.Series) -> Floats:
    classes = [*_SCRIPTS.values(), f"^{''.join(_SCRIPTS.values())}"]
    runs = [rf"[\p{{L}}&&[{its}]]+" for its in classes]
    lengths, counts = texts.str.len_chars(), np.zeros((len(runs), len(texts)))
    for place, run in enumerate(runs):
        if texts.str.contains(run).any():
            counts[place] = (lengths - texts.str.replace_all(run, "").str.len_chars()).to_numpy()
    han, kana = _NAMES.index("Han"), _NAMES.index("Japanese")
    counts[kana] += counts[han] * (counts[kana] > 0)
    return np.asarray(counts.argmax(axis=0))


@register
class Text(FeatureType):
    name = "text"
    ordered = True
    roles: ClassVar = {"length": Role("length")}
    perturbations: ClassVar = TEXT_FAULTS

    def recognise(self, name: str, column: pl.Series) -> str | None:
        """Phrases that mostly differ, or sentences that are too many for categories."""
        if column.dtype not in (pl.String, pl.Categorical):
            return None
        texts = as_text(column)
        heads = sample(texts, 500).str.head(READ_CHARS)
        # Two signs of a script without spaces make about a word.
        spaced = heads.str.replace_all(f"[{UNSPACED}]{{1,2}}", " x ")
        words = spaced.str.count_matches(r"(?:^|\s)\p{P}*\p{L}[\p{L}\p{M}\p{P}]*\b")
        worded = words.filter(2 * words > spaced.str.count_matches(r"\S+"))
        if 2 * (worded >= _PHRASE).sum() <= len(heads):
            return None
        distinct, sentences = texts.n_unique(), 2 * (worded >= _SENTENCE).sum() > len(heads)
        varied = distinct > len(texts) / 2 and len(texts) >= (_SENTENCE if sentences else ENOUGH_ROWS)
        return self.name if varied or (sentences and distinct > _MOST_CATEGORIES) else None

    def read(self, column: pl.Series, width: int) -> tuple[Texts, Flags]:
        """Anything can be read as text, such as a chat's messages in JSON."""
        texts = as_text(column)
        blank = ~texts.str.contains(r"\S").fill_null(True)
        return Texts(texts.set(blank, None) if blank.any() else texts), np.zeros(len(column), np.bool_)

    def signals(self, values: Texts, profile: None, *, own: bool) -> Iterator[Signal]:
        yield Signal(values.lengths(), "length", "length")
        yield Signal(values.scripts(), label="script")
