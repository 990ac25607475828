"""Following a model's own metrics in the sums that its days keep of them."""

import msgspec
from msgspec.structs import replace

from robust_agent.core.packing import pack, unpack
from robust_agent.core.times import BEGINNING, DAY, END, HOUR
from robust_agent.digests.layout import drift_settings, fingerprint
from robust_agent.drift.episodes.accepted import Acceptance, cut_short
from robust_agent.drift.own_metrics import Norm, Watch, follow
from robust_agent.metrics.time.slots import Followed, Slots, followed, joined, merge_slots
from robust_agent.pipeline.clock import SKEW, latest_time
from robust_agent.pipeline.context import JobContext
from robust_agent.pipeline.watching.norms import amending
from robust_agent.store import drift, state, summaries

_WATCHES = "own watches"
_DAYS_READ = 120
"""Before the latest that has been looked at."""


class _Day(msgspec.Struct):
    """As much of a digest as is read here."""

    own: dict[str, Slots] = {}


def watch_own_metrics(context: JobContext, first: int) -> None:
    """No row before `first` is watched."""
    session, name, reference = context.session, context.name, context.layout.references.get(None)
    wanted = {f"{its.metric.name} {its.key} {its.worse}": its for its in followed(context.layout.task)}
    if not wanted and not context.progress.has_own_watches:
        return
    known = state.load(session, name, _WATCHES, dict[str, Watch]) or {}
    watches = {key: its for key, its in known.items() if its.changes} | dict.fromkeys(wanted, Watch())
    watches |= {key: its for key, its in known.items() if key in wanted}
    accepted, settings = amending(context, reference.id if reference else 0), drift_settings(context.model)
    against = fingerprint(reference and reference.id, settings, [its.at for its in accepted], list(wanted))
    looked = min(
        (watches[key].looked for key in wanted if watches[key].looked > BEGINNING), default=BEGINNING
    )
    is_new = any(its.against != against for its in watches.values())
    since = first if is_new or looked == BEGINNING else max(first, looked - _DAYS_READ * DAY)
    days, fresh = _days(context, since // DAY * DAY, always=is_new) if wanted else ([], {})
    if not (fresh or is_new):
        return
    for key, watch in watches.items():
        watch = replace(watch, changes=[cut_short(it, accepted) for it in watch.changes], against=against)
        if its := wanted.get(key):
            slots = joined([day[its.key] for day in days if its.key in day])
            watch = follow(
                its, *_to_judge(context, its, slots[slots.starts >= first], accepted), watch, settings
            )
        else:  # The metric is gone, or has been redefined.
            ended = [
                replace(it, ended=it.ended or max(watch.looked, it.detected + 1)) for it in watch.changes
            ]
            watch = replace(watch, changes=ended)
        watches[key] = watch
    context.progress.has_own_watches = bool(wanted)
    with session.transaction():
        summaries.keep_slots(session, name, fresh)
        state.save(session, name, _WATCHES, watches)
        drift.save_own_changes(session, name, [change for its in watches.values() for change in its.changes])
        context.save_progress()


def _to_judge(
    context: JobContext, its: Followed, slots: Slots, accepted: list[Acceptance]
) -> tuple[Slots, Norm]:
    """The first labels to come are seldom like the rest, so young rows wait."""
    waits = context.wait and its.metric.source != "traffic"
    slots = slots[slots.starts < (context.progress.mature_until if waits else latest_time(context) + SKEW)]
    if levels := [it for it in accepted if ("loss", its.metric.name) in it.signals]:
        level = slots[(slots.starts >= levels[-1].onset) & (slots.starts < levels[-1].at)]
        settled = level[level.starts >= min(levels[-1].last_alarm, levels[-1].at - DAY)]
        return slots[slots.starts >= levels[-1].at], Norm(settled if len(settled) else level, True)
    reference = context.layout.references.get(None)
    if reference is None or (own := reference.digest.own.get(its.key)) is None:
        return slots, Norm()
    return slots, Norm(own, bool(reference.dates and reference.dates.outlines))


def _days(
    context: JobContext, since: int, *, always: bool
) -> tuple[list[dict[str, Slots]], dict[int, bytes]]:
    """Each day's slots; and by the hour, to be kept, those of the days that have changed."""
    session, name = context.session, context.name
    kept = summaries.slots(session, name, since, END)
    changed = [day for day in summaries.buckets(session, name, DAY, since, END) if day not in kept]
    if not (changed or always):
        return [], {}
    found, fresh = [unpack(data, _Day).own for data in kept.values()], {}
    for day in changed:
        context.check_stop()
        parts = summaries.digests(session, name, DAY, day, day + 1)
        found.append(merge_slots(unpack(data, _Day).own for _, data in parts))
        fresh[day] = pack(_Day({key: its.by(HOUR) for key, its in found[-1].items()}))
    return found, fresh
