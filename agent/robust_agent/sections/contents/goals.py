"""Each goal's verdict: on the report's window, and on its own, by which its alert goes."""

from collections.abc import Iterator

from msgspec.structs import replace

from robust_agent.config.schema import LIMITS, Goal
from robust_agent.core.times import format_span
from robust_agent.metrics.catalogue import Metric, described
from robust_agent.metrics.judge import limits_of_drop, overall
from robust_agent.sections.assessment import CAPS, Assessment
from robust_agent.sections.base import SUPPORTED, Clause, Evidence, Section, Step, register
from robust_agent.sections.display import wording
from robust_agent.sections.display.charts import Gauge, Limits, gauge
from robust_agent.sections.display.ledger import Ledger, Recorded, goal_in_words
from robust_agent.sections.display.parts import TONES, Block, Line, Part, Table, more
from robust_agent.sections.display.series import Series
from robust_agent.sections.display.wording import number, share, some
from robust_agent.sections.goals import allowing_for_rejects, judge_goal, shortened
from robust_agent.sections.report import WORST_FIRST, Finding, GoalResult, ModelReport, OwnWindow
from robust_agent.sections.standing import unmet_segments

_RULE = (
    "A goal is met when its metric's whole 95% interval is on the good side of the limit, "
    "violated when it is all on the bad side, and otherwise undecided. Undecided is not met. "
    f"{wording.INTERVALS}"
)


@register
class Goals(Section[ModelReport]):
    name, place, gauged, essential = "goals", 10, "model", True

    def assess(self, asked: Assessment, report: ModelReport) -> None:
        report.goals = [_judged(goal, asked) for goal in asked.model.goals]
        report.verdict = overall([goal.verdict for goal in report.goals]) if report.goals else "undecided"

    def blocks(self, report: ModelReport, most: int | None) -> Iterator[Block]:
        yield Block("Goals", (line for goal in report.goals for line in _lines(report, goal, most)))

    def gauges(self, series: Series, report: ModelReport, asked: Assessment) -> None:
        for goal in report.goals:
            _add_goal(series.of(goal=goal.name), goal)

    def evidence(self, report: ModelReport, ledger: Ledger) -> Evidence:
        stated = [Line(f"{goal.name}: {wording.requirement(goal)}") for goal in report.goals]
        stated = stated or [Line("No goal is stated, so nothing is judged.", "doubt")]
        yield Step.STATE, Block("Goals in force", stated)
        yield Step.STATE, Block("Goals as stated, changed and withdrawn", ledger.history("goal"))
        rows = [_row(name, goal, finding) for goal in report.goals for name, finding in _findings(goal)]
        parts: list[Part] = [Line(_RULE), Table(["goal", "verdict", "figure", "labels", "why"], rows)]
        parts = parts if rows else [Line("There is no goal to judge.")]
        yield Step.INTERPRET, Block("Verdicts on the period", parts)
        yield Step.INTERPRET, Block("Verdicts as they changed", ledger.history("verdict"))
        yield (
            Step.DECIDE,
            Block(SUPPORTED, [*map(_summed_up, worst_first(report.goals)), *_past(report, ledger)]),
        )

    def clauses(self, report: ModelReport) -> Iterator[Clause]:
        yield Clause(
            "4.1.2", "Stated goals", some(len(report.goals), "goal"), "State goals in the configuration."
        )


def _judged(goal: Goal, asked: Assessment) -> GoalResult:
    if not (stored := asked.stored):
        result = judge_goal(goal, asked.current, asked.interval)
        return shortened(allowing_for_rejects(result, asked.rejected, asked.current.total.predictions))
    if not asked.live:
        return stored.judge(goal, asked.since, asked.until)
    end = min(asked.until, stored.context.clock)
    own = stored.judge(goal, end - goal.window, end)
    if asked.gauged:
        return own
    return with_own_window(stored.judge(goal, asked.since, asked.until), own, goal)


def with_own_window(result: GoalResult, own: GoalResult, goal: Goal) -> GoalResult:
    figures = {
        name: getattr(own, name) for name in (*Finding.__struct_fields__, "segments", "segment_counts")
    }
    return replace(result, own_window=OwnWindow(**figures, window=format_span(goal.window)))


def verdict_in_words(goal: GoalResult) -> str:
    own = goal.own_window if goal.is_violated_only_on_its_own_window else None
    return f"violated over the last {own.window}" if own else goal.verdict


def on_own_window(goal: GoalResult) -> str:
    """Empty unless the verdict there is another."""
    if not (own := goal.own_window) or own.verdict == goal.verdict:
        return ""
    details = "" if own.segments else wording.measurement(goal, own)
    details = "; ".join(filter(None, (details, wording.explanation(own)))).rstrip(".")
    return (
        f"On its own window, the last {own.window}, it is {own.verdict}{f': {details}' if details else ''}."
    )


def alone(goal: GoalResult) -> str:
    """Empty unless these very rows settle what the goal leaves open."""
    if not (own := goal.window_alone) or own.verdict in (goal.verdict, "undecided"):
        return ""
    bounds = "" if goal.segments or own.low is None else f" ({number(own.low)} to {number(own.high)})"
    side = "within" if own.verdict == "met" else "beyond"
    return (
        f"This window alone was {side} the limit{bounds}. That says nothing of other days, and never pages."
    )


def _lines(report: ModelReport, goal: GoalResult, most: int | None) -> Iterator[Line]:
    yield Line(f"{goal.name}: {verdict_in_words(goal)}", TONES[goal.worst_verdict])
    measured = wording.measurement(goal, goal)
    source = "audited labels" if goal.judged_on == "audits" else "labels"
    has_labels = goal.labelled and metric_of(report, goal).source != "traffic"
    labels = f"on {goal.labelled:,} {source}, {share(goal.coverage)} of rows" if has_labels else ""
    found = f". Measured {measured} {labels}".rstrip() if measured else ""
    yield Line(f"Wanted {wording.requirement(goal)}{found}.", depth=1)
    if not goal.segments and (why := wording.explanation(goal)):
        yield Line(why, "quiet", 1)
    if words := alone(goal):
        yield Line(words, "quiet", 1)
    if words := wording.tally(goal):
        yield Line(words, depth=1)
    unmet = unmet_segments(goal)
    for value, finding in unmet[:most]:
        details = (finding.verdict, wording.measurement(goal, finding), wording.explanation(finding))
        yield Line(f"{value}: {', '.join(filter(None, details))}", TONES[finding.verdict], 1)
    yield from more(len(unmet), most, 1)
    if goal.own_window and (words := on_own_window(goal)):
        yield Line(words, TONES[goal.own_window.verdict], 1)


def count_unmet(goal: GoalResult) -> int:
    return sum(count for verdict, count in goal.segment_counts.items() if verdict != "met")


def _findings(goal: GoalResult) -> Iterator[tuple[str, Finding]]:
    yield goal.name, goal
    yield from ((f"{goal.name}: {goal.each} {value}", found) for value, found in goal.segments.items())
    if goal.own_window and on_own_window(goal):
        yield f"{goal.name}, on its own window, the last {goal.own_window.window}", goal.own_window


def _row(name: str, goal: GoalResult, found: Finding) -> list[str | Line]:
    verdict, labels = Line(found.verdict, TONES[found.verdict]), f"{found.labelled:,} from {found.judged_on}"
    why = ". ".join(
        filter(
            None,
            (
                wording.explanation(found).rstrip("."),
                *((wording.tally(goal), alone(goal)) if found is goal else ()),
            ),
        )
    )
    return [name, verdict, wording.measurement(goal, found), labels, why]


def _summed_up(goal: GoalResult) -> Line:
    measured = f" Measured {words}." if (words := wording.measurement(goal, goal)) else ""
    unmet = [value for value, found in unmet_segments(goal) if found.verdict == "violated"]
    where = f" It is violated in {wording.listed(unmet, goal.segment_counts['violated'])}." if unmet else ""
    words = f"Goal {goal.name} ({wording.requirement(goal)}): {verdict_in_words(goal)}.{measured}{where}"
    return Line(words, TONES[goal.worst_verdict])


def _past(report: ModelReport, ledger: Ledger) -> Iterator[Line]:
    """A long period's mean can hide a bad week, and a goal can be eased until it is met."""
    now = {goal.name for goal in report.goals if goal.worst_verdict == "violated"}
    violated: dict[str, Recorded] = {}
    for entry in ledger.of("verdict"):
        if entry.in_period and entry.contents["verdict"] == "violated":
            violated[entry.contents["goal"]["name"]] = entry
    for name, entry in violated.items():
        if name not in now:
            when = f"{wording.moment(entry.at)} (entry {entry.number})"
            yield Line(
                f"Goal {name} was found violated on {when}; window: {entry.contents['window']}.", "doubt"
            )
    stated: dict[str, Recorded] = {}
    for entry in ledger.of("goal"):
        if entry.in_period and (before := stated.get(entry.subject)):
            was, became = goal_in_words(before.contents), goal_in_words(entry.contents)
            when = f"{wording.moment(entry.at)} (entry {entry.number})"
            yield Line(
                f"Goal {entry.subject} was changed on {when}. Before: {was}. After: {became}.", "doubt"
            )
        stated[entry.subject] = entry


def worst_first(goals: list[GoalResult]) -> list[GoalResult]:
    return sorted(goals, key=lambda goal: WORST_FIRST.index(goal.worst_verdict))


def goal_gauge(report: ModelReport, goal: GoalResult, findings: list[Finding]) -> Gauge | None:
    """None for a drop in bias: its limit applies to the size of the bias, not to the change reported."""
    if goal.max_gap is not None:
        return gauge(findings, Limits(None, goal.max_gap), 0)
    if goal.max_drop is None:
        return gauge(findings, Limits(goal.min, goal.max))
    if (direction := metric_of(report, goal).direction) == "zero":
        return None
    return gauge(findings, Limits(*limits_of_drop(0, goal.max_drop, direction)), 0)


def metric_of(report: ModelReport, goal: GoalResult) -> Metric:
    return described(report.as_task(), goal.metric, goal.of_class)


def _add_goal(series: Series, goal: GoalResult) -> None:
    stated = {"metric": goal.metric, "class": goal.of_class or "", "each": goal.each or ""}
    series.of(**stated, judged_on=goal.judged_on).add("goal_info", "Always 1; labels describe the goal.", 1)
    series.verdict("goal_verdict", "1 for the goal's verdict, 0 for the other two.", goal.verdict)
    series.add("goal_paging", "1 if violated beyond the doubt that repeated looks leave.", goal.pages)
    if goal.window_alone:
        help = "1 for the verdict on this very window, which says nothing of other days. Do not alert on it."
        series.verdict("goal_window_alone_verdict", help, goal.window_alone.verdict)
    series.add(
        "goal_collapse", "1 if the window's latest days are surely beyond the limit.", bool(goal.collapse)
    )
    help = "The goal's metric; for max_drop, its change from the reference; for max_gap, the gap."
    series.estimate("goal_value", help, goal)
    series.add("goal_labelled", "Labelled rows that the goal was judged on.", goal.labelled)
    series.add("goal_labels_needed", "About how many more labels would settle the goal.", goal.labels_needed)
    for limit in LIMITS:
        series.of(limit=limit).add("goal_limit", "The goal's limit, as configured.", getattr(goal, limit))
    for verdict, count in goal.segment_counts.items():
        series.of(verdict=verdict).add("goal_segments", "How many segment values have this verdict.", count)
    for end, group in (("best", goal.best), ("worst", goal.worst)):
        if group:
            its = series.of(end=end, segment=goal.each or "", value=group.segment)
            its.add("goal_gap_end", "The goal's metric in the best or the worst segment value.", group.value)
    ranked = sorted(goal.segments.items(), key=lambda s: (not s[1].pages, WORST_FIRST.index(s[1].verdict)))
    for value, finding in ranked[: CAPS["segment_value"]]:
        help = "1 for the goal's verdict on one segment value, 0 for the other two."
        series.of(segment=goal.each or "", value=value).verdict("goal_segment_verdict", help, finding.verdict)
