"""A web address, watched by its host and its length."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from robust_agent.core.arrays import Categories, Flags
from robust_agent.features.base import FeatureType, register
from robust_agent.tasks.base import Signal
from robust_agent.values.cells import as_text, distinct, respelled, spread


@register
class Url(FeatureType):
    name = "url"

    def recognise(self, name: str, column: pl.Series) -> str | None:
        return self.name if as_text(column).str.contains("^https?://").all() else None

    def read(self, column: pl.Series, width: int) -> tuple[Categories, Flags]:
        found = distinct(column)
        urls = respelled(found, lambda text: text if "://" in text else None)
        return urls, (found.codes >= 0) & (urls.codes < 0)

    def signals(self, values: Categories, profile: None, *, own: bool) -> Iterator[Signal]:
        yield Signal(respelled(values, lambda url: url.split("/")[2]), label="host")
        yield Signal(spread(values, [len(url) for url in values.values], np.nan, np.float64), label="length")
