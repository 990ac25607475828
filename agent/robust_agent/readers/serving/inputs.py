"""A request's tensors as named inputs."""

import re
from itertools import takewhile
from typing import Any

from robust_agent.config.schema import Features, Model
from robust_agent.core.errors import UserError
from robust_agent.readers.serving.tensors import Tensor, cells_of, check_values, flatten

MAX_UNDECLARED_WIDTH = 4096
"""Wider tensors and longer texts, such as images, are kept only if the configuration lists them."""

_MOST_NUMBERED = 256
"""With no inputs declared, a wider tensor is taken for one vector."""
_GENERIC_NAME = re.compile(r"(input[-_]*\d*)?", re.IGNORECASE)
_NUMBERED = re.compile(r"x(0|[1-9][0-9]{0,3})")


def layouts(tensors: list[Tensor], model: Model) -> list[list[Tensor]]:
    """The ways in which the tensors could be cut into rows, the likeliest first."""
    features = model.features or Features()
    scalars = features.scalars
    if len(tensors) == 1 and tensors[0].width == 1 and len(tensors[0].rows) > 1:
        (flat,) = tensors
        one_row = [Tensor(flat.name, [flat.rows])]
        fits = len(flat.rows) == len(scalars) and flat.name not in scalars
        return [one_row, tensors] if fits or flat.name in features.vector else [tensors, one_row]
    if [tensor.name for tensor in tensors] == ["data"] and len(tensors[0].rows) > 1:
        return [tensors, [Tensor("data", [flatten(tensors[0].rows)])]]  # a batch, or one picture
    if len({len(tensor.rows) for tensor in tensors}) > 1:
        return [_repeat_shared(tensors)]
    # KServe's helpers read an instance whose values are lists as a table.
    spread = [Tensor(t.name, t.cells) for t in tensors]
    if all(t.name and t.width > 1 for t in tensors) and len({len(t.rows) for t in spread}) == 1:
        return [spread, tensors] if any(t.name in scalars for t in tensors) else [tensors, spread]
    return [tensors]


def _repeat_shared(tensors: list[Tensor]) -> list[Tensor]:
    """A tensor of one row beside longer ones is a setting of the whole call."""
    count = max(len(tensor.rows) for tensor in tensors)
    if odd := [tensor for tensor in tensors if len(tensor.rows) not in (1, count)]:
        raise UserError(f"input {odd[0].name!r} has {len(odd[0].rows)} rows, but another has {count}")
    check_values(count * sum(tensor.width for tensor in tensors))
    return [Tensor(tensor.name, tensor.rows * (count // len(tensor.rows))) for tensor in tensors]


def named_inputs(tensors: list[Tensor], model: Model) -> dict[str, list[Any]]:
    features = model.features or Features()
    known = {*features.names, *model.columns.values(), "id", "unit", "sample_weight"}
    others = [tensor for tensor in tensors if tensor.name not in known]
    unnamed = [t for t in others if t.width > 1 or _GENERIC_NAME.fullmatch(t.name) or len(tensors) == 1]
    by_place = _by_place(unnamed, model, given={tensor.name for tensor in tensors})
    placed = {tensor.name for tensor in unnamed} if by_place else set()
    kept = [t for t in tensors if t.name not in placed and (t.name in known or not _is_bulky(t))]
    return {tensor.name or "input": tensor.rows for tensor in kept} | by_place


def _by_place(unnamed: list[Tensor], model: Model, given: set[str]) -> dict[str, list[Any]]:
    """Numeric names, then categorical ones, then one vector. Nothing if the widths disagree."""
    rows = [
        [c for part in parts for c in cells_of(part)]
        for parts in zip(*(t.rows for t in unnamed), strict=True)
    ]
    widths = set(map(len, rows))
    if len(widths) != 1:
        return {}
    (width,) = widths
    if model.features is None:
        is_plain = len(unnamed) == 1 and (width > 1 or not unnamed[0].name) and len(given) == 1
        names, vectors = (
            [f"x{place}" for place in range(width if is_plain and width <= _MOST_NUMBERED else 0)],
            [],
        )
    else:
        names = [name for name in model.features.scalars if name not in given]
        vectors = [name for name in model.features.vector if name not in given]
        # `init` numbers unnamed inputs, and then lists them by kind and leaves some out.
        places = [int(name[1:]) for name in takewhile(_NUMBERED.fullmatch, names)]
        if len(places) == len(names) and not vectors and 0 <= max(places, default=-1) < width:
            names = [f"x{place}" for place in range(width)]
    has_vector = len(vectors) == 1 and width > len(names)
    if width != len(names) and not has_vector:
        return {}
    columns = {name: [row[place] for row in rows] for place, name in enumerate(names)}
    return columns | ({vectors[0]: [row[len(names) :] for row in rows]} if has_vector else {})


def _is_bulky(tensor: Tensor) -> bool:
    return any(isinstance(row, str | list) and len(row) > MAX_UNDECLARED_WIDTH for row in tensor.rows)
