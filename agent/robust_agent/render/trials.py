"""The report's sections on trials and incidents."""

from collections.abc import Iterator, Sequence

from robust_agent.render.parts import TONES, Line, Section, Table, Tone
from robust_agent.render.wording import moment, plural, with_interval
from robust_agent.sections.report import ModelReport
from robust_agent.sections.trials.report import Decision, IncidentReport, TrialReport

_DECISION_TONES: dict[Decision, Tone] = {
    "continue": "plain",
    "adopt": "good",
    "reject": "bad",
    "inconclusive": "doubt",
    "invalid": "bad",
}
RETROSPECTIVE = "Retrospective: the protocol was written after its data, so this is weaker evidence."
_IDS_SHOWN = 5


def sections(report: ModelReport) -> list[Section]:
    found = [trial_section(trial, report.timezone) for trial in report.trials]
    if report.incidents:
        found.append(incident_section("Incidents", report.incidents, report.timezone))
    return found


def trial_section(trial: TrialReport, zone: str) -> Section:
    kind = f"{trial.design}, retrospective" if trial.retrospective else trial.design
    parts = [*_conclusion(trial), *_figures(trial), *_record(trial, zone)]
    return Section(f"Trial {trial.name} ({kind})", parts)


def incident_section(title: str, incidents: Sequence[IncidentReport], zone: str) -> Section:
    return Section(title, [line for incident in incidents for line in _incident(incident, zone)])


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
        f"The {100 * (1 - trial.alpha):g}% intervals hold however often you look.",
        "quiet",
    )


def _figures(trial: TrialReport) -> Iterator[Line | Table]:
    header = ["arm", "version", "units", "rows", "judged", *([trial.metric] if trial.metric else [])]
    yield Table(
        header,
        [
            [
                arm.role,
                arm.version,
                *(f"{count:,}" for count in (arm.units, arm.rows, arm.labelled)),
                *([with_interval(arm.estimate)] if arm.estimate else []),
            ]
            for arm in trial.arms
        ],
    )
    for kind, limits in (("Goal", trial.goals), ("Guardrail", trial.guardrails)):
        for limit in limits:
            text = f"{kind} {limit.verdict}: {limit.requirement}; it is {with_interval(limit.estimate)}."
            yield Line(text, TONES[limit.verdict])
    for check in trial.checks:
        yield Line(
            f"Check {'passed' if check.passed else 'failed'}: {check.detail}.",
            "quiet" if check.passed else "bad",
        )
    yield from (Line(note, "doubt") for note in trial.notes)


def _record(trial: TrialReport, zone: str) -> Iterator[Line]:
    if trial.population:
        yield Line("Population: " + "; ".join(f"{name} {v}" for name, v in trial.population.items()), "quiet")
    period = f"From {moment(trial.start, zone)} to {moment(trial.end, zone)} {zone}"
    rows = f"; rows read up to {moment(trial.data_until, zone)}" if trial.data_until else ""
    decided = f"; decision recorded {moment(trial.decided, zone)}" if trial.decided else ""
    yield Line(f"{period}{rows}{decided}.", "quiet")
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
