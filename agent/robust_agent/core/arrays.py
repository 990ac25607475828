"""Logged rows as numpy arrays: what the statistics and the drift detectors read."""

from dataclasses import dataclass, field, fields
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]
Selection: TypeAlias = slice | Flags | NDArray[np.integer[Any]]
Outside: TypeAlias = NDArray[np.int8]
"""For each row: 0, or how its outcome lies outside what the model can answer."""
OUT_OF_SCOPE, UNKNOWN = 1, 2
"""Declared, and so surely an error; or not, and so perhaps the right answer misspelt."""


class _Columns:
    """`columns[selection]` selects the same rows of every field."""

    def __getitem__(self, selection: Selection) -> Self:
        return type(self)(*(_select(getattr(self, f.name), selection) for f in fields(self)))  # type: ignore[arg-type]


def _select(value: Any, selection: Selection) -> Any:
    if isinstance(value, dict):
        return {name: _select(column, selection) for name, column in value.items()}
    return None if value is None else value[selection]


@dataclass(frozen=True)
class Rows(_Columns):
    """The model's answers and the truth.

    `predicted` and `outcome` come from `Task.to_array`: a class's place (int64, n), a flag for each label
    (bool, n by classes), a finite number, or the stored text. Their values mean nothing where
    `answered` or `labelled` is false. An optional column is None when no row has it.
    """

    predicted: NDArray[Any]
    answered: Flags
    outcome: NDArray[Any]
    labelled: Flags
    """Answered, not censored, and with a known outcome."""
    scores: Floats | None = None
    """As logged. Binary: n, for the positive class; otherwise n by classes. A row without scores is NaN."""
    censored: Flags | None = None
    failed: Flags | None = None
    latency: Floats | None = None
    """Seconds; NaN where not logged."""
    unit: Ints | None = None
    """A stable 32-bit hash of the row's unit; -1 where it has none."""
    in_domain: Flags | None = None
    """None when no domain is declared."""
    weight: Floats | None = None
    """How many rows each stands for; 0 leaves it out of the metrics. Finite. None if all are 1."""
    presumed_wrong: Flags | None = None
    """No outcome was reported, and the default one differs from the prediction."""
    shares_outcome: Flags | None = None
    """It has an `outcome_id`."""
    outside: Outside | None = None
    """Where an answer is one class, such an outcome has the place after the last. Of a set of labels,
    `outcome` holds the others. A row whose outcome is no number is not labelled."""
    confidence: Floats | None = None
    """The predicted class's score, where no other is logged."""
    own: dict[str, Floats] = field(default_factory=dict)
    """What the model's own metrics read, by `Column.tag`. NaN where a row has no value."""

    def __len__(self) -> int:
        return len(self.answered)


@dataclass(frozen=True)
class Categories:
    """A categorical column. `values` differs from batch to batch, and may hold values that no row has."""

    codes: NDArray[np.int32]
    """A place in `values`; -1 where missing."""
    values: list[str]

    def __getitem__(self, selection: Selection) -> "Categories":
        return Categories(self.codes[selection], self.values)


@dataclass(frozen=True)
class Inputs(_Columns):
    """The monitored inputs by name. Each is always present, as all missing if no row has it."""

    numeric: dict[str, Floats] = field(default_factory=dict)
    """NaN where missing or of the wrong type; infinities are kept."""
    categorical: dict[str, Categories] = field(default_factory=dict)
    others: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By kind: those whose values are not single numbers or categories, so that no rule can slice by them."""
    wrong_type: dict[str, Flags] = field(default_factory=dict)
    """Only for inputs that have such a row."""
    outside: dict[str, Flags] = field(default_factory=dict)
    """For each input with a declared domain: the value is present and lies outside it."""
    unlisted: dict[str, Flags] = field(default_factory=dict)
    """For each logged field that is not monitored: the row has it."""
    explained: dict[str, Flags] = field(default_factory=dict)
    """For a calendar input or a counter: the rows whose value is kept from the detectors, faults apart."""

    def of(self, kind: str) -> dict[str, Any]:
        own: dict[str, dict[str, Any]] = {"numeric": self.numeric, "categorical": self.categorical}
        return own[kind] if kind in own else self.others.setdefault(kind, {})

    @property
    def vector(self) -> dict[str, Any]:
        return self.of("vector")

    @property
    def text(self) -> dict[str, Any]:
        return self.others.get("text", {})


@dataclass(frozen=True)
class Observations(_Columns):
    timestamps: Ints | None
    """None for a reference without them."""
    rows: Rows
    inputs: Inputs
    segments: dict[str, Categories] = field(default_factory=dict)
    """For the detectors: each row's value of each segment, and its `version`."""

    def __len__(self) -> int:
        return len(self.rows)
