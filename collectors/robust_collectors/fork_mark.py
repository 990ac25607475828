"""Rules out a fork without asking for the process id, which would add a third to the cost of a call."""

import mmap
import sys
from contextlib import suppress

_WIPE_ON_FORK = 18  # Linux's advice, which the mmap module does not name


class ForkMark:
    """`byte[0]` is 1 only in the process that set it. Where the kernel cannot wipe it, it is never set."""

    def __init__(self) -> None:
        self.byte: mmap.mmap | bytearray = bytearray(1)
        if sys.platform == "linux":
            with suppress(OSError):
                page = mmap.mmap(-1, 1, mmap.MAP_PRIVATE)
                page.madvise(_WIPE_ON_FORK)
                self.byte = page

    def set(self) -> None:
        self.byte[0] = isinstance(self.byte, mmap.mmap)
