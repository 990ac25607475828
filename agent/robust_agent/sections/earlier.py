"""The days before a trial or an audited window, which show how much days differ."""

from collections.abc import Mapping

from robust_agent.core.times import DAY
from robust_agent.digests.layout import Reference
from robust_agent.metrics.time.outline import Outline


def days_before(
    since: int, logged: Mapping[int, Outline], reference: Reference | None, most: int
) -> list[Outline]:
    """The reference's days serve until so many are logged."""
    own = {start: its for start, its in logged.items() if start + DAY <= since}
    dated = reference.dates.outlines.get(DAY, {}) if reference and reference.dates else {}
    return [*(its for start, its in dated.items() if start not in logged), *own.values()][-most:]
