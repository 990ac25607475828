"""Which labels tell a draw where the model errs, and how far to trust them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from robust_agent.core.intervals import MIN_EVENTS
from robust_agent.core.times import DAY
from robust_agent.metrics.labels.bias import find_bias
from robust_agent.metrics.sampling.design import score_shift
from robust_agent.metrics.summary import Summary, summarise
from robust_agent.metrics.unlabelled.calibration import Calibration
from robust_agent.metrics.unlabelled.estimation import calibrate
from robust_agent.pipeline.context import ModelHistory
from robust_agent.pipeline.window import read_window
from robust_agent.sections.audits.estimates import pool

RECENT = 30 * DAY
TRUST = 0.6
"""The most of a draw that follows a calibration. The rest bounds the harm when that is wrong."""
_TRUST_BY_SHIFT = (0.05, 0.15), (TRUST, 0.2)


class Guidance(NamedTuple):
    source: str | None = None
    """In words."""
    calibration: Calibration | None = None
    trust: float = 0.0
    labels: Summary | None = None
    """If they are a uniform sample."""


def find_guidance(history: ModelHistory, since: int, until: int, window: Summary, version: str) -> Guidance:
    """The most recent labels that give a calibration; failing that, the most recent fair ones."""
    task, fallback = history.layout.task, Guidance()
    for source, labels, uniform in _labels(history, since, until, window, version):
        if labels.labelled < MIN_EVENTS or find_bias(task, labels):
            continue
        if calibration := calibrate(task, labels):
            # An audit's scores are unlike the window's on purpose. Otherwise that tells of changed times.
            shift = score_shift(task, window, labels) if uniform else 0
            trust = float(np.interp(shift, *_TRUST_BY_SHIFT))
            return Guidance(source, calibration, trust, labels if uniform else None)
        if uniform and not fallback.labels:
            fallback = Guidance(source, labels=labels)
    return fallback


def _labels(
    history: ModelHistory, since: int, until: int, window: Summary, version: str
) -> Iterator[tuple[str, Summary, bool]]:
    task = history.layout.task
    # An outcome that silence only implies is the very thing that an audit checks.
    if history.default_outcome is None:
        yield "the window's own outcomes", window, True
        if earlier := read_window(history, since - RECENT, since).digest.served.get(version):
            yield "recent outcomes", earlier, True
    if audits := pool(history, since - RECENT, until):
        # The draw went by the scores alone, so its weights would only add noise to a calibration.
        rows = replace(audits.within(since - RECENT, until, version=version).readings[0].rows, weight=None)
        yield "earlier audits", summarise(task, rows), False
    if reference := history.layout.reference_for(version):
        yield "the reference", reference.digest.total(task), True
