"""Choices that every process makes alike, with no network call. The hash must never change."""

import math
from collections.abc import Mapping

from robust_collectors.values import key_text


def fraction(salt: str, key: object) -> float:
    """Uniform on [0, 1) over keys, and independent between salts."""
    import hashlib  # loading OpenSSL would be a tenth of this package's import time

    text = f"{len(salt)}:{salt}:{key_text(key)}"
    digest = hashlib.sha256(text.encode(errors="replace")).digest()
    return (int.from_bytes(digest[:8], "big") >> 11) / (1 << 53)


def assign(trial: str, unit: object, arms: Mapping[str, float]) -> str:
    """The version that serves this unit in this trial. `arms` gives each version's share.

    >>> assign("v4-rollout", 17, {"v3": 0.9, "v4": 0.1})
    'v3'
    """
    if unit is None:
        raise ValueError("a unit is needed: requests without one would all fall into one arm")
    total = math.fsum(arms.values())
    if not 0 < total < math.inf or min(arms.values()) < 0:
        raise ValueError(f"the arms' shares must be positive numbers, not {dict(arms)}")
    place = fraction(f"trial:{trial}", unit) * total
    versions = sorted((version for version in arms if arms[version]), key=str)
    for version in versions[:-1]:
        place -= arms[version]
        if place < 0:
            return version
    return versions[-1]
