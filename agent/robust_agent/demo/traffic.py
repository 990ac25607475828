"""The demo's rows: real image patches, drawn at random as if three cameras had sent them."""

import numpy as np
import polars as pl

from robust_agent.core.times import DAY, HOUR
from robust_agent.demo.network import Network

INPUTS = {
    "brightness": "intensity-mean",
    "saturation": "saturation-mean",
    "hue": "hue-mean",
    "excess_green": "exgreen-mean",
    "excess_red": "exred-mean",
    "horizontal_edges": "hedge-mean",
    "vertical_edges": "vedge-mean",
    "image_row": "region-centroid-row",
}
CAMERAS = ("gate", "roof", "yard")
FAULTY_INPUT = "saturation"
FAULT_GAIN = 0.4
FAULT_AFTER = 4 * DAY + 9 * HOUR
_NOISE = 0.05
_MEAN_LABEL_DELAY = 3 * HOUR
_SHARE_EVER_LABELLED = 0.9


class Traffic:
    def __init__(self, seed: int = 0) -> None:
        from river.datasets import ImageSegments

        self._random = np.random.default_rng(seed)
        patches, kinds = zip(*ImageSegments(), strict=True)
        order = self._random.permutation(len(patches))
        inputs = np.array([[patch[column] for column in INPUTS.values()] for patch in patches], float)[order]
        foliage = (np.array(kinds) == "foliage")[order]
        half = len(order) // 2
        self.network = Network(inputs[:half], foliage[:half], self._random)
        self._inputs, self._foliage = inputs[half:], foliage[half:]

    def week(self, start: int, rows: int, *, faulty: bool) -> pl.DataFrame:
        """Logged rows with their `outcome`, and `known`: when that arrives, or null for never."""
        random = self._random
        drawn = random.integers(len(self._inputs), size=rows)
        inputs = self._inputs[drawn] * random.normal(1, _NOISE, (rows, len(INPUTS)))
        timestamps = start + np.sort(random.integers(7 * DAY, size=rows))
        if faulty:
            inputs[timestamps >= start + FAULT_AFTER, list(INPUTS).index(FAULTY_INPUT)] *= FAULT_GAIN
        scores = self.network.scores(inputs)
        known = pl.Series(timestamps + random.exponential(_MEAN_LABEL_DELAY, rows).astype(np.int64))
        return pl.DataFrame(inputs, list(INPUTS), orient="row").with_columns(
            camera=pl.Series(random.choice(CAMERAS, rows)),
            timestamp=pl.Series(timestamps).cast(pl.Datetime("us", "UTC")),
            score=scores,
            prediction=pl.Series(np.where(scores >= 0.5, "foliage", "other")),
            outcome=pl.Series(np.where(self._foliage[drawn], "foliage", "other")),
            known=pl.when(pl.Series(random.random(rows) < _SHARE_EVER_LABELLED)).then(
                known.cast(pl.Datetime("us", "UTC"))
            ),
        )
