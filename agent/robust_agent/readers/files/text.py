"""A byte stream as blocks of text."""

import codecs
import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import BinaryIO

from robust_agent.core.errors import LimitError, UserError
from robust_agent.readers.serving.decoding import MEGABYTE

BLOCK = 16 * MEGABYTE
MAX_LINE = 16 * MEGABYTE
_MOST_LINES = 131_072
NOT_UTF8 = 'it is not UTF-8 text; save it again as UTF-8 (in a spreadsheet program, "CSV UTF-8")'


@dataclass(frozen=True)
class Block:
    """Whole lines, each ended by a line feed."""

    text: str
    first_line: int
    line_count: int
    last: bool

    def lines(self) -> list[str]:
        # Not splitlines: that also breaks at form feeds and U+2028, which are data.
        return self.text.split("\n")[:-1]


def read_text(stream: BinaryIO, size: int | None = None) -> Iterator[str]:
    """Stretches of text cut anywhere, without a byte-order mark, and with one kind of line end."""
    # Never told of the end, so that a file cut inside a character is a file with a short last line.
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8-sig")(), translate=True)
    try:
        while data := stream.read(size or BLOCK):
            yield decoder.decode(data)
    except UnicodeDecodeError as error:
        near = error.object[max(error.start - 20, 0) : error.end + 10].decode(errors="replace")
        raise UserError(f"{NOT_UTF8}. The first bad byte is in {near!r}") from None


def line_blocks(stretches: Iterable[str], longest: int | None = None) -> Iterator[Block]:
    line, held, longest = 1, "", longest or MAX_LINE
    for stretch in stretches:
        end = held.rfind("\n") + 1
        begun = held[end:]
        rest_of_line = stretch.find("\n") if "\n" in stretch else len(stretch)
        count = held.count("\n")
        if len(begun) + rest_of_line > longest:
            raise LimitError(f"line {line + count} is longer than the limit of {longest // MEGABYTE} MB")
        if count:
            yield from _with_few_lines(Block(held[:end], line, count, last=False))
        line, held = line + count, begun + stretch
    held = held if held.endswith("\n") else held + "\n"
    yield from _with_few_lines(Block(held, line, held.count("\n"), last=True))


def _with_few_lines(block: Block) -> Iterator[Block]:
    """A line that cannot be read takes hundreds of bytes, however short it is."""
    if block.line_count <= _MOST_LINES:
        yield block
        return
    cut = block.text.rfind("\n", 0, len(block.text) // 2) + 1 or block.text.find("\n") + 1
    lines = block.text.count("\n", 0, cut)
    yield from _with_few_lines(Block(block.text[:cut], block.first_line, lines, last=False))
    yield from _with_few_lines(
        Block(block.text[cut:], block.first_line + lines, block.line_count - lines, block.last)
    )
