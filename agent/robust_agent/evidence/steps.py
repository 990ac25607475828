"""A model's evidence, arranged by the six steps of clause 4.1.2."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from robust_agent.config.schema import Model
from robust_agent.config.wording import in_words
from robust_agent.core.times import format_span
from robust_agent.evidence.history import history, protocols
from robust_agent.metrics.catalogue import metrics_for
from robust_agent.render import audits, benchmarks, trials, wording
from robust_agent.render.parts import TONES, Line, Section, Table
from robust_agent.sections.report import ModelReport
from robust_agent.store.chain import ERASURE, Entry

Parts = Iterator[Line | Table]


@dataclass(frozen=True)
class Steps:
    report: ModelReport
    model: Model
    entries: Sequence[Entry]

    def all(self) -> dict[str, list[Section]]:
        """Sections with nothing to say are left out."""
        steps = {
            "1. State the goals": self._goals(),
            "2. Plan the testing": self._plan(),
            "3. Conduct the testing": self._conduct(),
            "4. Analyse the outcome": self._analysis(),
            "5. Interpret the results": self._interpretation(),
            "6. Decide": self._decision(),
        }
        return {title: [section for section in found if section.parts] for title, found in steps.items()}

    def _goals(self) -> Iterator[Section]:
        stated = [Line(f"{goal.name}: {wording.requirement(goal)}") for goal in self.report.goals]
        yield Section(
            "Goals in force", [*stated] or [Line("No goal is stated, so nothing is judged.", "doubt")]
        )
        yield Section("Goals as stated, changed and withdrawn", history(self.entries, "goal"))

    def _plan(self) -> Iterator[Section]:
        report = self.report
        yield Section("The model and its setting", list(self._setting()))
        yield Section("References, and where they came from", history(self.entries, "reference"))
        for title, table in protocols(self.entries, {trial.name for trial in report.trials}):
            yield Section(title, [table])
        yield Section(
            "How audits were drawn", [Line(f"{audit.name}: {audit.method}") for audit in report.audits]
        )
        fixed = [
            Line(
                f"{benchmark.name}: {data.source}, {wording.plural(data.rows, 'row')}, SHA-256 {data.sha256}"
            )
            for benchmark in report.benchmarks
            for data in (benchmark.data, *benchmark.sets.values())
        ]
        yield Section("Data of benchmarks", [*fixed])

    def _setting(self) -> Parts:
        model = self.model
        yield Line(
            f"Task: {model.task}"
            + (f", with the classes {', '.join(model.classes)}" if model.classes else "")
        )
        if versions := ", ".join(filter(None, self.report.versions)):
            yield Line(f"Versions that answered: {versions}")
        for name, allowed in model.domain.items():
            yield Line(f"Domain of {name}: {in_words(allowed)}")
        if model.outcomes.wait:
            yield Line(f"A prediction is judged once it is {format_span(model.outcomes.wait)} old.")
        if model.outcomes.default is not None:
            yield Line(f"A prediction that gets no outcome is taken to have had {model.outcomes.default}.")

    def _conduct(self) -> Iterator[Section]:
        report = self.report
        doubts = [Line(doubt, "doubt") for doubt in (*wording.problems(report), *report.notes)]
        yield Section("Production", [Line(f"{wording.counts(report.counts)}."), *doubts])
        if report.incidents:
            yield trials.incident_section("Incidents", report.incidents, report.timezone)
        else:
            yield Section("Incidents", [Line("None is recorded for the period.")])
        yield Section("Erasures", history(self.entries, ERASURE))

    def _analysis(self) -> Iterator[Section]:
        report, zone = self.report, self.report.timezone
        yield Section("Metrics, with 95% intervals", list(self._metrics()))
        changes = [
            line
            for episode in report.drift.episodes
            for line in (
                Line(f"An episode {wording.lifetime(episode, zone)}. {wording.effect(episode)}"),
                *(Line(change.description, depth=1) for change in episode.changes),
            )
        ]
        calm = "No change was found." if report.drift.watched else "The period was not watched for changes."
        yield Section("Changed circumstances", [*changes] or [Line(calm)])
        yield Section("Changes as they were recorded", history(self.entries, "episode"))
        yield from (trials.trial_section(trial, zone) for trial in report.trials)
        yield from (audits.section(audit, self.model) for audit in report.audits)
        yield from benchmarks.sections(report)

    def _metrics(self) -> Parts:
        report, catalogue = self.report, metrics_for(self.report.task)
        found = report.matured or report
        if report.matured:
            edges = (
                wording.moment(edge, report.timezone) for edge in (report.matured.since, report.matured.until)
            )
            yield Line(f"Of the rows that are old enough to have their outcomes: {' to '.join(edges)}.")
        rows: list[list[str | Line]] = [
            [
                name,
                catalogue[name].clause,
                wording.with_interval(found.metrics[name])
                if found.metrics[name].value is not None
                else f"n/a: {found.metrics[name].reason}",
                wording.with_interval(found.change[name], signed=True)
                if name in found.change
                else wording.UNDEFINED,
                Line(catalogue[name].explanation, "quiet"),
            ]
            for name in wording.leading_metrics(report)
        ]
        yield Table(["metric", "clause", "value", "change from the reference", "meaning"], rows)

    def _interpretation(self) -> Iterator[Section]:
        rule = (
            "A goal is met when its metric's whole 95% interval is on the good side of the limit, "
            "violated when it is all on the bad side, and otherwise undecided. Undecided is not met."
        )
        rows: list[list[str | Line]] = [
            [
                name,
                Line(finding.verdict, TONES[finding.verdict]),
                wording.measurement(goal, finding),
                f"{finding.labelled:,} from {finding.judged_on}",
                wording.explanation(finding),
            ]
            for goal in self.report.goals
            for name, finding in (
                (goal.name, goal),
                *((f"{goal.name}: {goal.each} {k}", f) for k, f in goal.segments.items()),
            )
        ]
        table = Table(["goal", "verdict", "figure", "labels", "why"], rows)
        yield Section(
            "Verdicts on the period", [Line(rule), table] if rows else [Line("There is no goal to judge.")]
        )
        yield Section("Verdicts as they changed", history(self.entries, "verdict"))

    def _decision(self) -> Iterator[Section]:
        report = self.report
        lines = [Line(f"Goals in production: {report.verdict}. {report.conclusion}", TONES[report.verdict])]
        lines += [
            Line(f"Trial {t.name}{' (retrospective)' * t.retrospective}: {t.decision}; {t.reason}")
            for t in report.trials
        ]
        lines += [
            Line(f"Benchmark {benchmark.name}, version {name}: {version.verdict}.", TONES[version.verdict])
            for benchmark in report.benchmarks
            for name, version in benchmark.versions.items()
            if benchmark.goals
        ]
        lines.append(Line("Whether that is enough for its use is for the owner and assessor to decide."))
        yield Section("What the evidence supports", [*lines])
