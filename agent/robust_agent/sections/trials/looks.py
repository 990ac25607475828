"""Looking at a running trial: when it is worth it, and what is recorded."""

import zlib
from collections.abc import Iterable, Iterator

import numpy as np
from msgspec.structs import replace

from robust_agent.core.packing import pack
from robust_agent.core.times import DAY, MINUTE, SECOND
from robust_agent.metrics.time.course import days_needed
from robust_agent.metrics.time.outline import VERSION, Outline
from robust_agent.pipeline.clock import SKEW, latest_time
from robust_agent.pipeline.context import JobContext, ModelHistory
from robust_agent.pipeline.intake.load import loading_lock
from robust_agent.pipeline.outlines import DayOutlines
from robust_agent.sections.audits import store as audits
from robust_agent.sections.earlier import days_before
from robust_agent.sections.trials import store
from robust_agent.sections.trials.calendar import Setting
from robust_agent.sections.trials.checks import run_checks
from robust_agent.sections.trials.decide import decide, overturns
from robust_agent.sections.trials.protocol import Frozen, as_frozen
from robust_agent.sections.trials.reading import Reader
from robust_agent.sections.trials.report import Finding
from robust_agent.sections.trials.sources import Audited
from robust_agent.sections.trials.store import Mark, Trial
from robust_agent.sections.trials.tallies import Tallies
from robust_agent.store import measurements
from robust_agent.store.database import Session

STOPPED = "Stopped by hand"
_GROWTH = 0.05
"""Looks this far apart cost, all together, about twenty times the last one."""
_ALWAYS_LOOK_ROWS = 20_000
_REST_A_ROW = SECOND // 1000
"""Some hundred times what reading a row costs."""
_FILES_SETTLE = 2 * MINUTE
_FEWEST_ROWS_A_LOOK = 500
_SAMPLED_MOMENTS = 100_000
_NOTHING_COUNTS = (
    "nothing counts yet: ingest the period's rows and outcomes, or check the versions and the population"
)


def look_routinely(context: JobContext, trial: Trial, *, fresh: bool) -> None:
    """A look reads all the trial's rows, so unless it must be `fresh` a large trial waits for more."""
    mark, last = _mark(context, trial.protocol), trial.looked
    if not _changed(context, trial, mark):
        return
    if last and not fresh and last.clock <= mark.clock and mark.rows > _ALWAYS_LOOK_ROWS:
        new = abs(mark.rows - last.rows) + abs(mark.outcomes - last.outcomes)
        if new < _GROWTH * mark.rows and mark.clock - last.clock < mark.rows * _REST_A_ROW:
            return
    with context.session.lock(loading_lock(context.name), wait=False) as no_file_is_loading:
        settled = no_file_is_loading and context.progress.last_file_arrival + _FILES_SETTLE < context.clock
    finding, moment = _find(context, trial.protocol, ended=_is_over(context, trial.protocol))
    if finding.decision in ("invalid", "inconclusive") and not settled:
        # These rest on rows being absent, and the next file may bring them.
        reason = f"files are still coming in; as things stand, {finding.reason}"
        finding, mark = replace(finding, decision="continue", reason=reason), replace(mark, others="held")
    _keep(context.session, context.clock, trial, finding, moment, mark)


def reopen_if_premature(context: JobContext, trial: Trial) -> None:
    """A clock that was ahead ends a trial early, or counts rows whose outcomes have not had time to come."""
    latest, protocol = latest_time(context), trial.protocol
    if (trial.decided or latest) <= latest + SKEW or latest >= protocol.until + protocol.wait:
        return
    if not any(note.startswith(STOPPED) for note in trial.finding.notes):
        _withdraw(context, trial, "it was reached while the host's clock was ahead")


def reopen_if_overruled(context: JobContext, trial: Trial) -> None:
    """Nobody can tell how many reviewers are still to come, so a decision on audits stays open to them."""
    if not trial.rests_on:
        return
    files = _files(audits.numbered(context.session, list(trial.rests_on)))
    if files == trial.rests_on:
        return
    if overturns(trial.protocol, trial.finding, _find(context, trial.protocol, ended=False)[0]):
        _withdraw(context, trial, "further answers to its audits have overturned it")
        return
    trial.rests_on = files
    with context.session.transaction():
        store.save(context.session, trial)


def _files(drawn: Iterable[audits.Audit]) -> dict[int, int]:
    return {audit.id: audit.review.revision for audit in drawn}


def _withdraw(context: JobContext, trial: Trial, why: str) -> None:
    reason = f"the decision before this is withdrawn: {why}"
    trial.finding = replace(trial.finding, decision="continue", reason=reason, harmful=False)
    trial.decided = trial.looked = None
    trial.rests_on = {}
    with context.session.transaction():
        store.save(context.session, trial)
        store.record_decision(context.session, trial, context.clock)


def look(context: JobContext, trial: Trial) -> None:
    """Bring the trial up to date with everything stored."""
    reopen_if_premature(context, trial)
    reopen_if_overruled(context, trial)
    mark = _mark(context, trial.protocol)
    if _changed(context, trial, mark):
        finding, moment = _find(context, trial.protocol, ended=_is_over(context, trial.protocol))
        _keep(context.session, context.clock, trial, finding, moment, mark)


def last_look(context: JobContext, trial: Trial, reason: str | None) -> None:
    finding, moment = _find(context, trial.protocol, ended=True)
    stopped = f"{STOPPED}: {reason}" if reason else f"{STOPPED}."
    _keep(
        context.session, context.clock, trial, replace(finding, notes=[*finding.notes, stopped]), moment, None
    )


def _mark(history: ModelHistory, protocol: Frozen) -> Mark:
    measured = protocol.measurement or protocol.measured or None
    changed = measured and measurements.last_change(history.session, history.name)
    answers, counted = None, f" {history.progress.measurements}" if protocol.measured else ""
    if protocol.labels == "audit":
        drawn = audits.overlapping(history.session, history.name, protocol.since, protocol.until)
        answers = zlib.crc32(pack([audit.review for audit in drawn]))
    return Mark(
        clock=history.clock,
        rows=sum(block.rows for block in history.predictions.overlapping(protocol.since, protocol.until)),
        outcomes=history.progress.outcomes,
        others=f"{history.progress.layout} {changed} {answers}{counted}",
    )


def _changed(history: ModelHistory, trial: Trial, mark: Mark) -> bool:
    protocol, last = trial.protocol, trial.looked
    if trial.decided is not None:
        return False
    if last is None or last.clock > mark.clock or replace(last, clock=mark.clock) != mark:
        return True
    if last.clock < protocol.until + protocol.wait <= mark.clock:
        return True
    # Time alone lets rows in: those that have waited long enough, and those that were dated ahead.
    return any(
        history.predictions.overlapping(last.clock - lag, mark.clock - lag) for lag in {0, protocol.wait}
    )


def _is_over(history: ModelHistory, protocol: Frozen) -> bool:
    """Rows can be audited long after they were logged, so only `trial stop` ends a trial on audits."""
    return protocol.labels == "outcomes" and history.clock >= protocol.until + protocol.wait


def _find(context: JobContext, protocol: Frozen, *, ended: bool) -> tuple[Finding, int]:
    """The finding, and the moment of the look that gave it."""
    setting = _setting(context, protocol)
    context = as_frozen(context, protocol)
    tallies = Tallies(protocol, context.layout.task, setting)
    reader = Reader(context, tallies)
    for moment in _earlier_looks(context, protocol):
        reader.advance(moment)
        if (finding := decide(tallies)).decision != "continue":
            return _unless_flawed(finding, moment, reader, tallies, context.clock)
    reader.advance(context.clock)
    audited = Audited(context, protocol, setting) if protocol.labels == "audit" else None
    return decide(tallies, ended=ended, audits=audited), context.clock


def _setting(context: JobContext, protocol: Frozen) -> Setting:
    """The days of the reference and of other versions can only widen an interval: the candidate's may differ.

    Its own can also show that they do not, unless the trial is of another population.
    """
    if not (protocol.fixed_goals or protocol.guardrails or protocol.labels == "audit"):
        return Setting(timezone=context.model.timezone)
    version, most = protocol.versions[-1], days_needed(context.layout.task, protocol.until - protocol.since)
    logged = DayOutlines(context).before(protocol.since - DAY + 1, most)
    own: list[Outline] = [
        its for its in logged.values() if its.slices[VERSION].values == [version] and not protocol.population
    ]
    others = days_before(protocol.since, logged, context.layout.reference_for(version), most)
    return Setting([own] if len(own) == len(others) else [own, others], context.model.timezone)


def _unless_flawed(
    finding: Finding, moment: int, reader: Reader, tallies: Tallies, clock: int
) -> tuple[Finding, int]:
    """An early `adopt` may rest on a flaw that only the later rows prove, and those are at hand."""
    if finding.decision == "adopt" and finding.checks:
        reader.advance(clock)
        if not all(check.passed for check in run_checks(tallies)):
            return decide(tallies), clock
    return finding, moment


def _earlier_looks(history: ModelHistory, protocol: Frozen) -> Iterator[int]:
    """When people would have looked, had a retrospective trial been running at the time."""
    if not protocol.retrospective or protocol.labels == "audit":
        return
    since, until = protocol.since, min(protocol.until, history.clock)
    stride = (
        sum(block.rows for block in history.predictions.overlapping(since, until)) // _SAMPLED_MOMENTS + 1
    )
    parts = [
        rows["timestamp"].gather_every(stride).to_numpy()
        for rows in history.predictions.between(since, until, [])
    ]
    arrivals = np.concatenate([np.zeros(0, np.int64), *parts])
    events = np.sort(np.concatenate([arrivals, arrivals + protocol.wait]))
    events = events[events < history.clock]
    place, previous = 0, None
    while (place := place + max(2 * _FEWEST_ROWS_A_LOOK // stride, int(_GROWTH * place), 1)) < len(events):
        if events[place] != previous:
            yield (previous := int(events[place]))


def _keep(
    session: Session, clock: int, trial: Trial, finding: Finding, moment: int, mark: Mark | None
) -> None:
    protocol = trial.protocol
    if finding.decision == "inconclusive" and protocol.retrospective and not finding.units and mark:
        finding = replace(finding, decision="continue", reason=_NOTHING_COUNTS)
    trial.finding, trial.looked = finding, mark
    trial.data_until = min(moment, protocol.until) if moment > protocol.since else None
    if finding.decision != "continue":
        trial.decided = clock
        if protocol.labels == "audit" and mark and finding.decision != "invalid":  # Stopping it is final.
            trial.rests_on = _files(
                audits.overlapping(session, protocol.model, protocol.since, protocol.until)
            )
    with session.transaction():
        store.save(session, trial)
        if trial.decided is not None:
            store.record_decision(session, trial, clock)
