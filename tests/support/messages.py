"""Messages to a shop's support, made up from a few lists of words."""

import numpy as np

OPENINGS = ["please help me with", "i have a question about", "what happened to", "can you check", "where is"]
KNOWN = ["order", "parcel", "invoice", "refund", "voucher", "account", "address", "delivery", "receipt"]
NEW = ["flight", "passport", "luggage"]
ENDINGS = ["today", "from last week", "right now", "for my mother", "again", "before friday", "thanks"]


def messages(count, seed, *, new=0.0):
    """The share `new` are about travel. Each ends in a number."""
    random = np.random.default_rng(seed)
    subjects = np.where(random.random(count) < new, random.choice(NEW, count), random.choice(KNOWN, count))
    parts = random.choice(OPENINGS, count), subjects, random.choice(ENDINGS, count)
    numbers = random.integers(10 ** random.integers(1, 7, count))
    return [f"{a} my {b} {c} {number}" for a, b, c, number in zip(*parts, numbers, strict=True)]
