"""Users' text on a terminal."""

import re

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """A category's name must not move the cursor, recolour the screen or fake a line."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)
