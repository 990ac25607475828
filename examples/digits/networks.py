"""The two networks that train.py saved. Each takes images of 8 by 8 pixels and gives ten scores for each."""

from pathlib import Path

import numpy as np


class Network:
    def __init__(self, name):
        self.weights = dict(np.load(Path(__file__).with_name(f"{name}.npz")))

    def __call__(self, images):
        w = self.weights
        hidden = np.maximum(images.reshape(len(images), -1) / 16 @ w["first"] + w["first_bias"], 0)
        logits = hidden @ w["second"] + w["second_bias"]
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)


plain = Network("plain")
augmented = Network("augmented")
