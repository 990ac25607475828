"""Numbers and lists that were written as text."""

import re
from typing import Any

from robust_agent.readers.serving.decoding import check_items, decode_json
from robust_agent.values.answers import split_labels

_NUMBER = re.compile(r"-?(0|[1-9]\d{0,17})(\.\d*)?([eE][+-]?\d+)?")


def typed(cell: str) -> Any:
    """A list may be as JSON, Python or numpy prints it."""
    if not (cell.startswith("[") and cell.endswith("]")):
        return _number(cell)
    check_items(cell.encode())
    try:
        return decode_json(cell)
    except ValueError:
        if "'" in cell:
            return split_labels(cell)
        return [
            _number(part)
            for part in re.findall(r"[^,]+" if "," in cell else r"\S+", cell[1:-1].replace(", ", ","))
        ]


def _number(cell: str) -> Any:
    if not (found := _NUMBER.fullmatch(cell)):
        return cell or None
    return float(cell) if found[2] or found[3] else int(cell)
