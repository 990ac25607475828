from typing import NamedTuple

import pytest

from robust_agent.readers.files import text
from robust_agent.readers.files.reader import sources


class Read(NamedTuple):
    rows: list[dict]
    lines: list[int]
    broken: dict[int, str]


@pytest.fixture
def read(tmp_path):
    """Save the content as a file, and read all of it."""

    def read(content, name="data"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        chunks = list(sources([path])[0].chunks())
        return Read(
            [row for chunk in chunks for row in chunk.frame.to_dicts()],
            [line for chunk in chunks for line in chunk.lines],
            {broken.line: broken.reason for chunk in chunks for broken in chunk.broken},
        )

    return read


@pytest.fixture
def small_blocks(monkeypatch):
    """So that a short file is cut wherever a long one could be."""
    monkeypatch.setattr(text, "BLOCK", 64)
