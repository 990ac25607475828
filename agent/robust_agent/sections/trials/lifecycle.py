"""Starting, amending and stopping a trial, with the model's lock held.

A protocol is frozen: all that it leaves to the moment or to the configuration is fixed.
"""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from robust_agent.config.document import Document, Place
from robust_agent.config.schema import Bounds, Goal
from robust_agent.core.errors import UserError
from robust_agent.core.intervals import ALPHA
from robust_agent.core.times import DAY, parse_instant, to_datetime
from robust_agent.metrics.catalogue import described
from robust_agent.metrics.judge import limits_of_drop
from robust_agent.metrics.measure import estimate_of
from robust_agent.metrics.summary import Summary
from robust_agent.pipeline.context import JobContext, ModelHistory
from robust_agent.sections.trials import looks, store
from robust_agent.sections.trials.decide import decide
from robust_agent.sections.trials.protocol import FixedGoal, Frozen, Protocol, as_frozen
from robust_agent.sections.trials.report import Amendment, TrialReport
from robust_agent.sections.trials.rules import checked
from robust_agent.sections.trials.sizing import Size, size_of
from robust_agent.sections.trials.store import Trial, report_of
from robust_agent.sections.trials.tallies import Tallies
from robust_agent.values.cells import category_text
from robust_agent.values.segments import bands_of
from robust_agent.values.spelling import storable

_UNITS_WHEN_UNKNOWN = 10_000


def start(history: ModelHistory, document: Document[Protocol], *, retrospective: bool) -> tuple[Trial, Size]:
    protocol, size = _freeze(history, document, retrospective=retrospective)
    finding = decide(Tallies(protocol, history.layout.task))
    trial = Trial(protocol=protocol, protocol_hash=protocol.sha256, registered=history.clock, finding=finding)
    if not store.add(history.session, trial):
        raise (document.place / "name").error(
            f"a trial named {protocol.name} exists; change it with `trial amend`, or choose another name"
        )
    return trial, size


def status(context: JobContext, name: str) -> TrialReport:
    trial = store.named(context.session, name)
    looks.look(context, trial)
    return report_of(trial)


def amend(context: JobContext, document: Document[Protocol], reason: str) -> Amendment:
    if not reason.strip():
        raise UserError("an amendment needs its reason")
    trial = _running(context, document.value.name)
    protocol = _refreeze(context, document, trial.protocol)
    changes = list(_changes(trial.protocol, protocol))
    if not changes:
        raise UserError(f"the file changes nothing in the protocol of {protocol.name}")
    amendment = Amendment(
        at=to_datetime(context.clock), reason=storable(reason), changes=changes, protocol_hash=protocol.sha256
    )
    trial.protocol, trial.protocol_hash, trial.looked = protocol, protocol.sha256, None
    trial.amendments.append(amendment)
    with context.session.transaction():
        store.save(context.session, trial)
        store.record_protocol(context.session, trial, context.clock)
    return amendment


def stop(context: JobContext, name: str, reason: str | None) -> TrialReport:
    trial = store.named(context.session, name)
    _check_running(trial)
    looks.last_look(context, trial, reason and storable(reason))
    return report_of(trial)


def _running(context: JobContext, name: str) -> Trial:
    """It looks first, so that no amendment can undo a decision that the rows already hold."""
    trial = store.named(context.session, name)
    if trial.protocol.model != context.name:
        raise UserError(f"{name} is a trial of {trial.protocol.model}, and its model cannot be amended")
    looks.look(context, trial)
    _check_running(trial)
    return trial


def _check_running(trial: Trial) -> None:
    if trial.decided is not None:
        raise UserError(
            f"{trial.protocol.name} was decided on {to_datetime(trial.decided):%Y-%m-%d} "
            f"({trial.finding.decision}), and that stands; start a trial under another name"
        )


def _changes(before: Frozen, after: Frozen) -> Iterator[str]:
    for key in Protocol.__struct_fields__:
        old, new = getattr(before, key), getattr(after, key)
        if old != new or (key == "arms" and before.versions != after.versions):
            yield f"{key}: {_shown(old)} -> {_shown(new)}"


def _shown(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value).decode(), indent=0)


def _freeze(
    history: ModelHistory, document: Document[Protocol], *, retrospective: bool
) -> tuple[Frozen, Size]:
    place = document.place
    protocol = checked(document.value, history.model, place)
    start = _start(history, protocol, place / "start", retrospective=retrospective)
    frozen = _frozen(history, protocol, place, start, retrospective=retrospective, before=None)
    size = size_of(history, frozen)
    return replace(frozen, planned_units=protocol.planned_units or size.units or _UNITS_WHEN_UNKNOWN), size


def _refreeze(history: ModelHistory, document: Document[Protocol], before: Frozen) -> Frozen:
    """What the file leaves open stays as it was frozen."""
    history, place = as_frozen(history, before), document.place
    protocol = checked(document.value, history.model, place)
    begun = before.since <= history.clock
    for key in ("design", *(("arms", "version") if begun else ())):
        old, new = getattr(before, key), getattr(protocol, key)
        if old != new or (key == "arms" and list(old) != list(new)):
            raise (place / key).error("cannot be amended; stop this trial, and start one under another name")
    start = before.since
    if protocol.start is not None and protocol.start != before.start_as_written:
        if not begun:
            start = _start(history, protocol, place / "start", retrospective=False)
        elif _instant(history, protocol.start, place / "start") != start:
            raise (place / "start").error("cannot be amended once the trial has begun")
    frozen = _frozen(history, protocol, place, start, retrospective=before.retrospective, before=before)
    return replace(
        frozen,
        planned_units=protocol.planned_units or before.planned_units,
        outcome_wait=frozen.outcome_wait if document.value.outcome_wait else before.outcome_wait,
    )


def _frozen(
    history: ModelHistory,
    protocol: Protocol,
    place: Place,
    start: int,
    *,
    retrospective: bool,
    before: Frozen | None,
) -> Frozen:
    fixed, configured = (
        {goal.name: goal for goal in (before.fixed_goals if before else ())},
        {goal.name: goal for goal in history.model.goals},
    )
    goals = tuple(
        fixed.get(name) or _fixed_goal(history, protocol, configured[name], place / "goals" / index)
        for index, name in enumerate(protocol.goals)
    )
    judged = {its.metric for its in (protocol.primary, *protocol.guardrails, *goals) if its}
    metrics = tuple(own for own in history.model.metrics if own.name in judged)
    resolved: dict[str, Any] = {"start": to_datetime(start).isoformat(), "planned_units": _UNITS_WHEN_UNKNOWN}
    return Frozen(
        **asdict(protocol) | resolved,
        start_as_written=protocol.start,
        retrospective=retrospective,
        fixed_goals=goals,
        metrics=metrics or msgspec.UNSET,
        quantiles=history.model.quantiles or msgspec.UNSET,
        baseline=history.model.baseline or msgspec.UNSET,
    )


def _instant(history: ModelHistory, text: str, place: Place) -> int:
    try:
        return parse_instant(text, history.clock, history.model.timezone)
    except UserError as error:
        raise place.error(str(error)) from None


def _start(history: ModelHistory, protocol: Protocol, place: Place, *, retrospective: bool) -> int:
    start = _instant(history, protocol.start or "now", place)
    if retrospective:
        if start >= history.clock:
            raise place.error("must be in the past for a retrospective trial")
        if start < history.progress.frozen_until:
            raise place.error(
                f"the rows before {to_datetime(history.progress.frozen_until):%Y-%m-%d} have expired"
            )
        return start
    # Today's date is a moment in the past too, but a harmless one if nothing has been logged since.
    if (
        start < history.clock - DAY
        or next(history.predictions.between(start, history.clock, []), None) is not None
    ):
        raise place.error(
            "is in the past, so the results may have shaped this protocol. Leave `start` out to begin now, "
            "or pass --retrospective for a trial that is marked as such"
        )
    return max(start, history.clock)


def _fixed_goal(history: ModelHistory, protocol: Protocol, goal: Goal, place: Place) -> FixedGoal:
    listed = protocol.population.get(goal.each or "", history.model.domain.get(goal.each or "", ()))
    required = () if isinstance(listed, Bounds) else tuple(category_text(value) or value for value in listed)
    stated = {key: getattr(goal, key) for key in ("name", "metric", "of_class", "min", "max", "each")}
    fixed = FixedGoal(**stated, required_values=required)
    if bands := bands_of(goal.each or "", history.layout.bands):
        fixed = replace(fixed, required_values=(), bands=dict(bands))  # Listed values are no bands.
    if goal.metric == "relative_max_error" and history.layout.task.output_range is None:
        raise place.error("in a trial, relative_max_error needs the model to declare its `output_range`")
    if goal.max_drop is None:
        return fixed
    reference = history.layout.reference_for(protocol.version or "")
    total = reference.digest.total(history.layout.task) if reference else Summary()
    whole = _limits(history, goal, goal.max_drop, total)
    if reference is None or whole is None:
        raise place.error(
            f"{goal.name} has a `max_drop`, and there is no reference that gives its {goal.metric}"
        )
    segments = reference.digest.segments.get(goal.each or "", {})
    by_value = {value: _limits(history, goal, goal.max_drop, segments[value]) for value in sorted(segments)}
    known = {value: limits for value, limits in by_value.items() if limits}
    return replace(fixed, min=whole.min, max=whole.max, limits_by_value=known)


def _limits(history: ModelHistory, goal: Goal, drop: float, reference: Summary) -> Bounds | None:
    task = history.layout.task
    value = estimate_of(task, reference, goal.metric, goal.of_class, ALPHA).value
    if value is None:
        return None
    return Bounds(*limits_of_drop(value, drop, described(task, goal.metric, goal.of_class).direction))
