"""A summary for each of the values that a segment pools as `OTHER`, so that goals can judge them all.

They stay packed, in the parts in which they came, until a goal reads them or their digest is stored again.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from robust_agent.core.packing import pack, unpack
from robust_agent.metrics.summary import Summary, merge
from robust_agent.tasks import Task
from robust_agent.values.segments import MOST_JUDGED, OTHER

Values = dict[str, Summary]


def joined(task: Task, parts: Iterable[Mapping[str, Summary]]) -> Values:
    """Past the limit, the smallest are pooled after all."""
    grouped: dict[str, list[Summary]] = defaultdict(list)
    for part in parts:
        for value, summary in part.items():
            grouped[value].append(summary)
        if len(grouped) > 2 * MOST_JUDGED:
            _pool_smallest(task, grouped)
    _pool_smallest(task, grouped)
    return {value: merge(task, its) if its[1:] else its[0] for value, its in grouped.items()}


def _pool_smallest(task: Task, grouped: dict[str, list[Summary]]) -> None:
    if len(named := [value for value in grouped if value != OTHER]) > MOST_JUDGED:
        named.sort(key=lambda value: (-sum(its.predictions for its in grouped[value]), value))
        pooled = [its for value in (*named[MOST_JUDGED:], OTHER) for its in grouped.pop(value, ())]
        grouped[OTHER] = [merge(task, pooled)]


def compacted(task: Task, parts: Sequence[bytes]) -> list[bytes]:
    return [pack(joined(task, (unpack(part, Values) for part in parts)))] if parts[1:] else list(parts)
