"""The novelty of a frame's vectors, each against its own reference, and the domain that this gives them."""

from dataclasses import replace

import numpy as np
import polars as pl

from robust_agent.config.domain import USUAL_QUANTILE, vector_quantiles
from robust_agent.config.schema import Features
from robust_agent.core.arrays import Flags, Floats, Rows
from robust_agent.digests.layout import Layout, Reference
from robust_agent.records.observe import to_rows
from robust_agent.records.observe_inputs import read_inputs


class Novelty:
    """It is measured when first asked for, and once."""

    def __init__(self, layout: Layout, frame: pl.DataFrame) -> None:
        self._layout, self._frame = layout, frame
        self._measured: dict[int, dict[str, Floats]] = {}

    def against(self, reference: Reference) -> dict[str, Floats]:
        """By input. NaN in the rows of another reference."""
        if not reference.neighbours:
            return {}
        if reference.id not in self._measured:
            mine = (self._layout.reference_ids(self._frame) == reference.id).to_numpy()
            rows = self._frame if mine.all() else self._frame.filter(mine)
            features = Features(vector=tuple(reference.neighbours))
            vectors = read_inputs(rows, features, reference.monitored.widths, {}).vector
            self._measured[reference.id] = found = {name: np.full(len(mine), np.nan) for name in vectors}
            for name, neighbours in reference.neighbours.items():
                found[name][mine] = neighbours.novelty(vectors[name])
        return self._measured[reference.id]

    def outside(self, reference: Reference) -> dict[str, Flags]:
        """For each vector with a domain: where it is present and lies outside."""
        sampled = reference.neighbours or {}
        return {
            name: self.against(reference)[name] > sampled[name].limit(quantile)
            for name, quantile in vector_domain(self._layout).items()
            if name in sampled
        }

    def rows(self) -> Rows:
        """With the vectors' part in `in_domain`, which is None while one has no reference to lie near."""
        layout = self._layout
        rows, domain = to_rows(self._frame, layout.without_vector_domain), vector_domain(layout)
        if unmeasured_vectors(layout):
            return replace(rows, in_domain=None)
        if not domain:
            return rows
        inside = np.zeros(len(rows), bool)
        for reference in layout.references.values():
            if len(outside := self.outside(reference)) == len(domain):
                novelty = self.against(reference)
                inside |= np.all([~np.isnan(novelty[name]) & ~outside[name] for name in domain], axis=0)
        return replace(rows, in_domain=inside if rows.in_domain is None else inside & rows.in_domain)


def vector_domain(layout: Layout) -> dict[str, float]:
    """Each vector's quantile. A model that declares no domain has that of its reference's vectors."""
    if layout.model.domain:
        return vector_quantiles(layout.model, layout.vectors)
    general = layout.references.get(None)
    return dict.fromkeys((general and general.neighbours) or (), USUAL_QUANTILE)


def unmeasured_vectors(layout: Layout) -> set[str]:
    """Those with a domain, and no reference that has enough of them."""
    sampled = (name for reference in layout.references.values() for name in reference.neighbours or ())
    return set(vector_domain(layout)).difference(sampled)
