"""How segments are named and cut: combinations of inputs, and bands of a number."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from robust_agent.core.arrays import Categories, Floats
from robust_agent.values.precision import twins

MAX_SEGMENT_VALUES = 200
"""Of one segment, so many have figures and alarms of their own."""
MOST_JUDGED = 10_000
"""Goals judge so many in one window."""

OTHER = "(other)"
MISSING = "(missing)"
CROSS = " × "
"""Between the inputs in a combination's name, and between their values in its own."""

Bands: TypeAlias = Mapping[str, tuple[float, ...]]
"""For each input that is cut into bands, the rising edges between them."""


def inputs_of(segment: str) -> list[str]:
    return segment.split(CROSS)


def why_pooled() -> str:
    return (
        f"the input has too many values to keep apart (over {MOST_JUDGED:,}, or over {MAX_SEGMENT_VALUES} "
        "on days that expired before the goal was set), and one of these may fail; group them"
    )


def absent_inputs(segment: str, values: Collection[str]) -> list[str]:
    """Those of a segment's inputs that none of its values has."""
    names, parts = inputs_of(segment), [inputs_of(value) for value in values if value not in (MISSING, OTHER)]
    if not values or any(len(its) != len(names) for its in parts) or (OTHER in values and not parts):
        return []
    return [name for at, name in enumerate(names) if all(its[at] == MISSING for its in parts)]


def why_valueless(segment: str, values: Collection[str]) -> str | None:
    if not (absent := absent_inputs(segment, values)):
        return None
    return f"no row has {'this input' if absent == [segment] else absent[0]}; check its name"


def bands_of(segment: str, bands: Bands) -> Bands:
    return {name: bands[name] for name in (segment, *inputs_of(segment)) if name in bands}


def band_names(edges: Sequence[float]) -> list[str]:
    texts = [repr(float(edge)).removesuffix(".0") for edge in edges]
    between = (f"{low} to under {high}" for low, high in pairwise(texts))
    return [f"under {texts[0]}", *between, f"{texts[-1]} or more"]


def banded(numbers: Floats, edges: Sequence[float]) -> Categories:
    """An edge belongs to the band above it, even as a float32 that falls just short."""
    codes = np.searchsorted(sorted(min(twins(edge)) for edge in edges), numbers, "right")
    return Categories(np.where(np.isnan(numbers), -1, codes).astype(np.int32), band_names(edges))


def crossed(parts: Sequence[Categories]) -> Categories:
    """The combinations that occur. A row's is missing only if all its parts are."""
    codes, found = np.zeros(len(parts[0].codes), np.int64), [""]
    for part in parts:
        # Quotes keep two combinations from reading alike.
        names = [MISSING, *(repr(it) if CROSS.strip() in it else it for it in part.values)]
        keys, codes = np.unique(codes * len(names) + part.codes + 1, return_inverse=True)
        found = [found[key // len(names)] + CROSS + names[key % len(names)] for key in keys.tolist()]
    none = bool(found) and found[0] == (CROSS + MISSING) * len(parts)
    return Categories((codes - none).astype(np.int32), [it.removeprefix(CROSS) for it in found[none:]])


def in_order(segment: str, values: Iterable[str], bands: Bands) -> list[str]:
    """Bands from low to high, and other values by their text."""
    ranks = [
        {band: rank for rank, band in enumerate(band_names(bands[name]))} if name in bands else {}
        for name in inputs_of(segment)
    ]
    if not any(ranks):
        return sorted(values)

    def place(value: str) -> list[tuple[int, str]]:
        return [(its.get(part, len(its)), part) for its, part in zip(ranks, inputs_of(value), strict=False)]

    return sorted(values, key=place)


def holding(segment: str, values: Iterable[str], of_inputs: Mapping[str, Collection[str]]) -> set[str]:
    """Those of a segment's values that are among `of_inputs`, or are combinations with one."""
    own, parts = of_inputs.get(segment, ()), [of_inputs.get(name, ()) for name in inputs_of(segment)]
    if len(parts) == 1:
        return {value for value in values if value in own}
    return {
        value
        for value in values
        if value in own
        or any(part in its for its, part in zip(parts, inputs_of(value), strict=False))
        or any(repr(it) in value for its in parts for it in its if CROSS.strip() in it)
    }
