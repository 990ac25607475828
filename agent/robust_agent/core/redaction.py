"""Taking forgotten ids and units out of what people wrote."""

import re
from collections.abc import Collection

FORGOTTEN = "[forgotten]"


def redacted(text: str, names: Collection[str]) -> str:
    """Whole words only: `17` is in neither `p-17` nor `0.17`."""
    present = sorted((name for name in names if name and name in text), key=len, reverse=True)
    if not present:
        return text
    any_name = "|".join(map(re.escape, present))
    return re.sub(rf"(?<!\w)(?<!\w[-.@+])(?:{any_name})(?![-.@+]?\w)", FORGOTTEN, text)
