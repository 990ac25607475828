"""Embeddings of questions on a few topics."""

import numpy as np

KNOWN_TOPICS = 12


def questions(count, seed, *, new=0.0, among=KNOWN_TOPICS, width=32):
    """Each known topic is looser than the next. The share `new` are each on a topic of their own."""
    random = np.random.default_rng(seed)
    centres = np.random.default_rng(width).normal(size=(KNOWN_TOPICS, width))
    topics = random.integers(among, size=count)
    looseness = np.linspace(0.6, 0.4, KNOWN_TOPICS) * min(1, width / 32)
    vectors = centres[topics] + looseness[topics, None] * random.normal(size=(count, width))
    strange = random.random(count) < new
    vectors[strange] = random.normal(size=(strange.sum(), width))
    return vectors.astype(np.float32)
