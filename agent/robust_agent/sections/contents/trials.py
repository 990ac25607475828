"""Field trials and incidents."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import get_args

from robust_agent.core.times import from_datetime
from robust_agent.metrics.catalogue import metrics_for
from robust_agent.sections.assessment import MOST_EVIDENCE, Assessment
from robust_agent.sections.base import SUPPORTED, Alarm, Clause, Evidence, Section, Step, register
from robust_agent.sections.display.charts import Gauge, Limits, gauge
from robust_agent.sections.display.ledger import Ledger
from robust_agent.sections.display.parts import TONES, Block, Line, Part, Table, Tone
from robust_agent.sections.display.series import Series
from robust_agent.sections.display.wording import moment, period, plural, some, with_interval
from robust_agent.sections.report import ModelReport
from robust_agent.sections.trials.report import Decision, IncidentReport, Severity, TrialReport
from robust_agent.tasks import Task

_DECISION_TONES: dict[Decision, Tone] = {
    "continue": "plain",
    "adopt": "good",
    "reject": "bad",
    "inconclusive": "doubt",
    "invalid": "bad",
}
RETROSPECTIVE = "Retrospective: the protocol was written after its data, so this is weaker evidence."
_IDS_SHOWN = 5


@register
class Trials(Section[ModelReport]):
    name, place, gauged = "trials", 130, "model"

    def assess(self, asked: Assessment, report: ModelReport) -> None:
        if stored := asked.stored:
            from robust_agent.sections.trials.hooks import trial_reports

            report.trials = trial_reports(stored.context, asked.since, asked.until, fresh=not asked.gauged)

    def blocks(self, report: ModelReport, most: int | None) -> list[Block]:
        return [trial_block(trial, report.timezone) for trial in report.trials]

    def gauges(self, series: Series, report: ModelReport, asked: Assessment) -> None:
        """Those still running, then the latest decided."""
        ranked = sorted(report.trials, key=lambda t: (t.decided is None, t.decided or t.start), reverse=True)
        for trial in ranked[:MOST_EVIDENCE]:
            _add_trial(series.of(trial=trial.name), trial, asked.task)

    def alarms(self, report: ModelReport) -> Iterator[Alarm]:
        harmful = [trial for trial in report.trials if trial.harmful]
        to_do = f"See that the candidate of {', '.join(trial.name for trial in harmful)} is out of service."
        return (Alarm(f"Trial {trial.name} is harmful: {trial.reason}.", to_do) for trial in harmful)

    def evidence(self, report: ModelReport, ledger: Ledger) -> Evidence:
        yield from ((Step.PLAN, block) for block in ledger.protocols({t.name for t in report.trials}))
        for trial in report.trials:
            yield Step.ANALYSE, trial_block(trial, report.timezone)
            name = trial.name + " (retrospective)" * trial.retrospective
            words = f"Trial {name}: {trial.decision}{', harmful' * trial.harmful}; {trial.reason}."
            yield Step.DECIDE, Block(SUPPORTED, [Line(words, _DECISION_TONES[trial.decision])])

    def clauses(self, report: ModelReport) -> Iterator[Clause]:
        late = sum(trial.retrospective for trial in report.trials)
        evidence = some(len(report.trials), "trial", f"({late} retrospective)" if late else "")
        yield Clause("7.2", "Field trials", evidence, "Start a trial.")


@register
class Incidents(Section[ModelReport]):
    name, place, gauged = "incidents", 140, "model"

    def assess(self, asked: Assessment, report: ModelReport) -> None:
        if asked.stored:
            from robust_agent.sections.trials.hooks import incident_reports

            report.incidents = incident_reports(asked.stored.context, asked.since, asked.until)

    def blocks(self, report: ModelReport, most: int | None) -> Iterator[Block]:
        yield incident_block("Incidents", report.incidents, report.timezone)

    def gauges(self, series: Series, report: ModelReport, asked: Assessment) -> None:
        counts = Counter(incident.severity for incident in report.incidents if incident.closed is None)
        for level in get_args(Severity):
            series.of(level=level).add(
                "incidents_open", "Incidents that have not been closed.", counts[level]
            )
        latest = max((from_datetime(incident.occurred) for incident in report.incidents), default=None)
        series.moment("last_incident", "When the latest incident occurred.", latest)

    def alarms(self, report: ModelReport) -> Iterator[Alarm]:
        for found in report.incidents:
            if not found.closed and found.severity != "minor":
                words = f"Open {found.severity} incident: {found.summary}"
                yield Alarm(words, "Follow up the open incidents.")

    def evidence(self, report: ModelReport, ledger: Ledger) -> Evidence:
        lines = incident_block("", report.incidents, report.timezone).parts
        yield Step.CONDUCT, Block("Incidents", lines or [Line("None is recorded for the period.")])
        yield Step.DECIDE, Block(SUPPORTED, _summed_up(report.incidents, report.timezone))


def trial_block(trial: TrialReport, zone: str) -> Block:
    kind = f"{trial.design}, retrospective" if trial.retrospective else trial.design
    parts = [*_conclusion(trial), *_figures(trial), *_record(trial, zone)]
    return Block(f"Trial {trial.name} ({kind})", parts)


def difference_gauge(trial: TrialReport) -> Gauge:
    return gauge([trial.difference], Limits(), 0)


def incident_block(title: str, incidents: Sequence[IncidentReport], zone: str) -> Block:
    return Block(title, [line for incident in incidents for line in _incident(incident, zone)])


def _summed_up(incidents: Sequence[IncidentReport], zone: str) -> Iterator[Line]:
    for incident in incidents:
        if incident.closed is None:
            since = moment(incident.occurred, zone)
            words = f"Incident {incident.number}, {incident.severity}, is open since {since}"
            yield Line(f"{words}: {incident.summary}", "doubt" if incident.severity == "minor" else "bad")
    if closed := Counter(incident.severity for incident in incidents if incident.closed):
        counts = ", ".join(f"{count} {severity}" for severity, count in closed.items())
        yield Line(f"Incidents closed in the period: {counts}.")


def _conclusion(trial: TrialReport) -> Iterator[Line]:
    decision = trial.decision.upper() + (", HARMFUL" if trial.harmful else "")
    yield Line(f"{decision}: {trial.reason}.", _DECISION_TONES[trial.decision])
    if trial.retrospective:
        yield Line(RETROSPECTIVE, "doubt")
    if trial.difference.value is not None:
        yield Line(f"{trial.metric}, candidate minus control: {with_interval(trial.difference, signed=True)}")
    counted = "Audited rows" if trial.labels == "audit" else "Units"
    yield Line(
        f"{counted} counted: {trial.units:,} of {trial.planned_units:,} planned. "
        f"The {100 * (1 - trial.alpha):g}% intervals allow for days that differ, "
        "and hold however often you look.",
        "quiet",
    )


def _figures(trial: TrialReport) -> Iterator[Part]:
    header = ["arm", "version", "units", "rows", "judged", *([trial.metric] if trial.metric else [])]
    rows = []
    for arm in trial.arms:
        sizes = (f"{count:,}" for count in (arm.units, arm.rows, arm.labelled))
        rows.append([arm.role, arm.version, *sizes, *([with_interval(arm.estimate)] if arm.estimate else [])])
    yield Table(header, rows)
    for kind, limits in (("Goal", trial.goals), ("Guardrail", trial.guardrails)):
        for limit in limits:
            text = f"{kind} {limit.verdict}: {limit.requirement}; it is {with_interval(limit.estimate)}."
            yield Line(text, TONES[limit.verdict])
            if limit.reason and limit.reason not in f"{text} {trial.reason}":
                yield Line(f"{limit.reason[0].upper()}{limit.reason[1:]}.", "quiet", 1)
    for check in trial.checks:
        text = f"Check {'passed' if check.passed else 'failed'}: {check.detail}."
        yield Line(text, "quiet" if check.passed else "bad")
    yield from (Line(note, "doubt") for note in trial.notes)


def _record(trial: TrialReport, zone: str) -> Iterator[Line]:
    if trial.population:
        yield Line("Population: " + "; ".join(f"{name} {v}" for name, v in trial.population.items()), "quiet")
    when = f"From {period(trial.start, trial.end, zone)}"
    rows = f"; rows read up to {moment(trial.data_until, zone)}" if trial.data_until else ""
    decided = f"; decision recorded {moment(trial.decided, zone)}" if trial.decided else ""
    yield Line(f"{when}{rows}{decided}.", "quiet")
    yield Line(f"Protocol {trial.protocol_hash[:16]}, registered {moment(trial.registered, zone)}.", "quiet")
    for amendment in trial.amendments:
        yield Line(f"Amended {moment(amendment.at, zone)}: {amendment.reason}", "quiet")
        yield from (Line(change, "quiet", 1) for change in amendment.changes)


def _incident(incident: IncidentReport, zone: str) -> Iterator[Line]:
    state = "closed" if incident.closed else "open"
    tone: Tone = "plain" if incident.closed else "doubt" if incident.severity == "minor" else "bad"
    yield Line(f"{incident.number}. {incident.severity}, {state}: {incident.summary}", tone)
    when = f"Occurred {moment(incident.occurred, zone)}, known {moment(incident.known, zone)}"
    closed = f", closed {moment(incident.closed, zone)}" if incident.closed else ""
    yield Line(when + closed + (f", in trial {incident.trial}." if incident.trial else "."), "quiet", 1)
    if incident.ids:
        listed = ", ".join(incident.ids[:_IDS_SHOWN]) + (", ..." if len(incident.ids) > _IDS_SHOWN else "")
        yield Line(f"{plural(len(incident.ids), 'prediction')} involved: {listed}", "quiet", 1)
    if incident.action:
        yield Line(f"Action: {incident.action}", depth=1)


def _add_trial(series: Series, trial: TrialReport, task: Task) -> None:
    its = series.of(design=trial.design, metric=trial.metric or "", retrospective=trial.retrospective)
    its.add("trial_info", "Always 1; labels describe the trial.", 1)
    help = "1 for the trial's decision, 0 for the others."
    series.state("trial_decision", help, "decision", get_args(Decision), [trial.decision])
    help = "1 if a guardrail broke or the candidate is shown to be worse."
    series.add("trial_harmful", help, trial.harmful)
    series.estimate("trial_difference", "Candidate minus control in the primary metric.", trial.difference)
    series.add("trial_line", "The worst difference that the margin allows.", _line(trial, task))
    series.add("trial_units", "Units that count toward the decision so far.", trial.units)
    series.add("trial_planned_units", "Units that the protocol plans for.", trial.planned_units)
    series.moment("trial_end", "When the trial is planned to end.", from_datetime(trial.end))
    decided = None if trial.decided is None else from_datetime(trial.decided)
    series.moment("trial_decided", "When the trial's decision was recorded.", decided)
    for arm in trial.arms:
        its = series.of(version=arm.version, role=arm.role)
        its.add("trial_arm_units", "Units in one arm.", arm.units)
        if arm.estimate:
            its.estimate("trial_arm_value", "The primary metric in one arm.", arm.estimate)
    for limit in (*trial.guardrails, *trial.goals):
        help = "1 for the verdict of a trial's guardrail or goal, 0 for the other two."
        series.of(requirement=limit.requirement).verdict("trial_limit_verdict", help, limit.verdict)
    for check in trial.checks:
        series.of(check=check.name).add("trial_check_passed", "1 if a check of validity holds.", check.passed)


def _line(trial: TrialReport, task: Task) -> float | None:
    """None also where the report does not say which way is better, as for a measurement."""
    if not trial.margin:
        return trial.margin
    if (metric := metrics_for(task).get(trial.metric or "")) is None:
        return None
    return -trial.margin if metric.direction == "higher" else trial.margin
