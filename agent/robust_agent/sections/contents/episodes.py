"""Drift episodes, what performance did during them, and traffic or labels that have stopped."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, NamedTuple

from robust_agent.config.schema import Goal
from robust_agent.core.times import BEGINNING, END, from_datetime
from robust_agent.digests.layout import drift_settings
from robust_agent.drift.episodes.changes import Episode
from robust_agent.drift.own_metrics import is_of_own_metric
from robust_agent.drift.state import silences
from robust_agent.metrics.catalogue import metrics_for
from robust_agent.metrics.judge import SURELY_BEYOND, Requirement, judge_on
from robust_agent.metrics.time.course import Slicing
from robust_agent.metrics.time.outline import VERSION
from robust_agent.sections.assessment import Assessment
from robust_agent.sections.base import SUPPORTED, Evidence, Section, Step, register
from robust_agent.sections.display import wording
from robust_agent.sections.display.charts import Scale
from robust_agent.sections.display.ledger import Ledger
from robust_agent.sections.display.parts import TONES, Block, Line, more
from robust_agent.sections.display.series import Labels, Series
from robust_agent.sections.goals import needs_labels
from robust_agent.sections.performance import Measured
from robust_agent.sections.report import ChangeReport, Effect, EpisodeReport, ModelReport, moments
from robust_agent.sections.results import detectors_ran

if TYPE_CHECKING:
    from robust_agent.sections.stored import Assessor

_EPISODES_SHOWN, _CHANGES_SHOWN, _CHANGES_GAUGED = 3, 5, 20
_EXAMPLES_SHOWN = 3
# Unless a `max_drop` goal says otherwise, a smaller loss than this counts as holding.
_TOLERATED_DROP = 0.03
_TOLERATED_SHARE_OF_RMSE = 0.1
_FEWEST_LABELS = 30


@register
class Episodes(Section[ModelReport]):
    name, place, place_on_page, gauged = "episodes", 70, 22, "model"

    def assess(self, asked: Assessment, report: ModelReport) -> None:
        if not (stored := asked.stored):
            return
        episodes = stored.episodes(asked.until if asked.gauged else asked.since, asked.until)
        report.drift.episodes = [described(stored, episode, asked.until) for episode in episodes]
        _add_decisions(stored, episodes, report.drift.episodes, asked.until, record=bool(asked.gauged))
        if not asked.gauged:
            _add_examples(stored, episodes, report.drift.episodes, asked.until)
        report.drift.active = any(episode.ended is None for episode in episodes)
        end = min(asked.until, stored.context.clock)
        if asked.live and stored.states and (stored.context.progress.last_prediction or 0) < end:
            latest = stored.states[max(stored.states, key=stored.last_seen.__getitem__)]
            stopped = silences(latest, drift_settings(asked.model), end)
            report.drift.silences = list(map(ChangeReport.of, stopped))

    def blocks(self, report: ModelReport, most: int | None) -> Iterator[Block]:
        yield Block("Drift", _lines(report, not most))

    def gauges(self, series: Series, report: ModelReport, asked: Assessment) -> None:
        drift = report.drift
        running = asked.stored and asked.stored.last_seen and detectors_ran(report.failures)
        if drift.episodes or (running and drift.watched):
            _add_episodes(series, drift.episodes)
        if running:
            help = "1 if they have stopped for much longer than they usually do."
            stopped = (silence.kind for silence in drift.silences)
            series.state("silent", help, "stream", ("traffic", "labels"), stopped)

    def evidence(self, report: ModelReport, ledger: Ledger) -> Evidence:
        lines = []
        for episode in report.drift.episodes:
            when = wording.lifetime(episode, report.timezone)
            lines.append(Line(f"Episode {episode.id}, {when}. {wording.effect(episode)}"))
            lines += [Line(handled, depth=1)] if (handled := handling(episode, report.timezone)) else []
            lines += [Line(f"Why: {episode.explanation}", depth=1)] if episode.explanation else []
            lines += [Line(change.description, depth=1) for change in episode.changes]
        calm = "No change was found." if report.drift.watched else "The period was not watched for changes."
        yield Step.ANALYSE, Block("Changed circumstances", lines or [Line(calm)])
        yield Step.ANALYSE, Block("Changes as they were recorded", ledger.history("episode"))
        yield Step.DECIDE, Block("Episodes acknowledged", ledger.history("acknowledgement"))
        yield Step.DECIDE, Block("Levels accepted as the new normal", ledger.history("acceptance"))
        yield Step.DECIDE, Block(SUPPORTED, _summed_up(report))


def _summed_up(report: ModelReport) -> Iterator[Line]:
    ranked = [
        it for it in report.drift.worst_first() if not it.ended or it.performance == "fell" or it.accepted
    ]
    for episode in ranked[:_CHANGES_SHOWN]:
        state = (
            "was accepted as the new normal"
            if episode.accepted
            else "is over"
            if episode.ended
            else "is open"
        )
        when = wording.lifetime(episode, report.timezone)
        words = f"Drift episode {episode.id}, {when}, {state}: {episode.changes[0].description}."
        harmful = episode.performance == "fell" and (episode.accepted or not episode.ended)
        yield Line(f"{words} {wording.effect(episode)}", "bad" if harmful else "doubt")
    if rest := len(report.drift.episodes) - len(ranked[:_CHANGES_SHOWN]):
        yield Line(f"Other drift episodes of the period, under step 4: {rest:,}.")


def listed(stored: "Assessor", since: int) -> list[EpisodeReport]:
    """Those that had not ended by then, in the order in which a report lists them."""
    from robust_agent.sections.episodes.ids import remember_ids

    context = stored.context
    remember_ids(context, found := stored.episodes(BEGINNING, END))
    found = [episode for episode in found if episode.ended is None or episode.ended > since]
    shown = [described(stored, episode, context.clock) for episode in found]
    _add_decisions(stored, found, shown, END)
    return _open_first(shown)


def _add_decisions(
    stored: "Assessor", found: list[Episode], shown: list[EpisodeReport], until: int, *, record: bool = False
) -> None:
    from robust_agent.sections.episodes.decisions import add_decisions

    current = until >= min(stored.context.progress.watched_until, stored.context.clock)
    add_decisions(stored.context, found, shown, current=current, record=record)


def _add_examples(stored: "Assessor", found: list[Episode], shown: list[EpisodeReport], until: int) -> None:
    # They read the store, which a comparison of plain files never imports.
    from robust_agent.pipeline.catch_up import attempt
    from robust_agent.sections.examples import examples

    changes = [change for episode in found for change in episode.changes]
    picked = attempt(stored.context, "examples", lambda context: examples(context, changes, until))
    for change, ids in zip((it for episode in shown for it in episode.changes), picked or (), strict=False):
        change.examples = ids


def described(stored: "Assessor", episode: Episode, until: int) -> EpisodeReport:
    period, changes = (episode.onset, episode.ended or until), list(map(ChangeReport.of, episode.changes))
    segments = [change.segment for change in episode.changes]
    confined = segments[0] if all(segment == segments[0] for segment in segments) else None
    performance, evidence = stored.effects.get(period) or _worst_effect(stored, episode, period, confined)
    return EpisodeReport(
        id=episode.id, **moments(episode), performance=performance, evidence=evidence, changes=changes
    )


def _worst_effect(
    stored: "Assessor", episode: Episode, period: tuple[int, int], segment: dict[str, str] | None
) -> Effect:
    """An episode that is confined to one segment value is judged on that one's rows."""
    by, which = next(iter((segment or {}).items()), (None, ""))
    of, task = (VERSION if by == "version" else by, which) if by else None, stored.layout.task
    mature = stored.measured(episode.onset, stored.mature_bounds(*period)[1])
    alarms = {it.signal: it.description for it in episode.changes if is_of_own_metric(it)}
    found: list[Effect] = [("fell", words.replace(": ", " ", 1)) for words in alarms.values()]
    names = {own.name for own in task.own or ()} - alarms.keys()
    for goal in (goal for goal in stored.layout.model.goals if goal.metric in names):
        found.append(
            _of_own_metric(goal, mature if needs_labels(task, goal) else stored.measured(*period), of)
        )
    # A model without outcomes has only its own metrics to go by.
    if not found or task.watched[0] in task.leading:
        usual = _effect(mature, of, by and f"{by} is {which}")
        found = [usual, *found] if not found or mature.total.labelled else found
    worst = min((effect for effect, _ in found), key=("fell", "unknown", "held").index)
    telling = (words for effect, words in found if worst in (effect, "unknown"))
    return worst, "; ".join(dict.fromkeys(telling))


def _of_own_metric(goal: Goal, measured: Measured, of: Slicing | None) -> Effect:
    """It fell if it is surely worse than in the reference, or past a limit that was not passed there."""
    name, rows = goal.metric, measured.evidence(of)
    now = rows.figures([name])[name]
    if now.value is None:
        return "unknown", f"{name} has no value"
    was = rows.before.figures([name])[name].value if rows.before else None
    verdicts = [] if was is not None and not goal.requirement().allows(was) else [goal.requirement()]
    if was is not None and goal.max_drop is None and metrics_for(rows.task)[name].direction != "neither":
        tolerated = _TOLERATED_DROP if 0.3 < was <= 1 else _TOLERATED_SHARE_OF_RMSE * abs(was)
        verdicts.append(Requirement(name, max_drop=tolerated))
    found = [judge_on(requirement, rows) for requirement in verdicts]
    words = f"{name} {now.value:.3g}" + ("" if was is None else f" against {was:.3g} in the reference")
    if any(its.verdict == "violated" or its.collapse for its in found):
        return "fell", f"{words}, beyond its goal" if was is None else words
    return "held" if any(its.verdict == "met" for its in found) else "unknown", words


def _effect(measured: Measured, of: Slicing | None, where: str | None) -> Effect:
    rows = measured.evidence(of)
    task, total, reference = rows.task, rows.summary, rows.before
    if reference is None or not reference.summary.labelled:
        return "unknown", "there is no labelled reference to contrast it with"
    if total.labelled < _FEWEST_LABELS:
        few = f"only {total.labelled} of its rows have labels"
        return "unknown", few if total.labelled else "it has no labelled row"
    tolerated = {
        goal.metric: goal.max_drop
        for goal in measured.layout.model.goals
        if goal.max_drop is not None and goal.of_class is None and needs_labels(task, goal)
        if not metrics_for(task)[goal.metric].own
    }
    names = list(dict.fromkeys([*task.watched, *tolerated]))
    now, before = rows.figures(names), reference.figures(names)
    judged = {}
    for name in names:
        default = _TOLERATED_SHARE_OF_RMSE * (before[name].value or 0) if name == "rmse" else _TOLERATED_DROP
        requirement = Requirement(metric=name, max_drop=tolerated.get(name, default))
        judged[name] = judge_on(requirement, rows)
    verdicts = {name: its.verdict for name, its in judged.items()}
    fallen = [name for name in names if verdicts[name] == "violated"]
    figures = [
        f"{name} {value:.3g} against {was:.3g}"
        for name in fallen or names
        if (value := now[name].value) is not None and (was := before[name].value) is not None
    ]
    evidence = f"{', '.join(figures)} in the reference, on " if figures else "only "
    evidence += f"{total.labelled:,} labelled rows" + (f" where {where}" if where else "")
    if late := next((its.reason for its in judged.values() if its.collapse and not fallen), None):
        return "fell", f"{evidence}; {late.removesuffix(SURELY_BEYOND)}"
    return "fell" if fallen else "held" if set(verdicts.values()) == {"met"} else "unknown", evidence


def _lines(report: ModelReport, everything: bool) -> Iterator[Line]:
    zone, episodes = report.timezone, report.drift.episodes
    for silence in report.drift.silences:
        yield Line(f"{silence.description}, {wording.lifetime(silence, zone)}", "doubt")
    most = None if everything else _EPISODES_SHOWN
    for episode in _open_first(episodes)[:most]:
        yield from episode_lines(episode, zone, everything=everything)
    yield from more(len(episodes), most)


def _open_first(episodes: list[EpisodeReport]) -> list[EpisodeReport]:
    return sorted(episodes, key=lambda episode: (episode.ended is None, episode.onset), reverse=True)


def episode_lines(episode: EpisodeReport, zone: str, *, everything: bool = False) -> Iterator[Line]:
    when = f"{wording.lifetime(episode, zone)}, detected {wording.moment(episode.detected, zone)}"
    when += f"; id {episode.id}"
    yield Line(f"Over, {when}") if episode.ended else Line(f"Open {when}", "doubt")
    yield Line(wording.effect(episode), TONES[episode.performance], 1)
    if episode.explanation:
        yield Line(f"Why: {episode.explanation}", depth=1)
    if handled := handling(episode, zone):
        yield Line(handled, depth=1)
    most = None if everything else _CHANGES_SHOWN
    for change in episode.changes[:most]:
        yield Line(f"{change.description}, {wording.lifetime(change, zone)}", depth=1)
        if change.examples:
            yield Line(some_examples(change, everything=everything), "quiet", 2)
    yield from more(len(episode.changes), most, 1)


def handling(episode: EpisodeReport, zone: str) -> str:
    """Who acknowledged or accepted it, when and why. Empty if nobody did."""
    if not (decision := episode.accepted or episode.acknowledgement):
        return ""
    words = "Accepted as the new normal" if episode.accepted else "Acknowledged"
    words += f" by {decision.by} on {wording.moment(decision.at, zone)}"
    words += f", but since then {episode.worse}" if episode.worse and not episode.accepted else ""
    return f"{words}. Note: {decision.note}" if decision.note else f"{words}."


def some_examples(change: ChangeReport, *, everything: bool = False) -> str:
    ids = change.examples if everything else change.examples[:_EXAMPLES_SHOWN]
    return f"For example {'row' if len(ids) == 1 else 'rows'} {', '.join(ids)}"


def _add_episodes(series: Series, episodes: list[EpisodeReport]) -> None:
    series.add("drift_active", "1 while a drift episode is open.", bool(episodes))
    help = "1 for what the labels show of performance during an open episode."
    effects = ("fell", "held", "unknown")
    series.state("drift_performance", help, "performance", effects, (one.performance for one in episodes))
    help = "Open episodes that nobody has acknowledged, or that have got worse since."
    for effect in effects:
        alerting = sum(one.performance == effect and not one.acknowledged for one in episodes)
        series.of(performance=effect).add("drift_unacknowledged", help, alerting)
    onset = min((from_datetime(episode.onset) for episode in episodes), default=None)
    series.moment("drift_onset", "When the earliest open episode began.", onset)
    onsets: dict[Labels, int] = {}
    for episode in reversed(episodes):
        for change in episode.changes:
            if change.ended is None:
                its = series.of(signal=change.signal, kind=change.kind)
                for name, value in (change.segment or {}).items():
                    its = its.of(segment=name, value=value)
                onsets.setdefault(its.labels, from_datetime(change.onset))
    for labels, began in list(onsets.items())[:_CHANGES_GAUGED]:
        Series(series.families, labels).moment("drift_change", "When a change that lasts began.", began)


class Axis(NamedTuple):
    begin: datetime
    end: datetime

    def place(self, when: datetime | None) -> float:
        """What has not ended reaches the end."""
        return Scale(self.begin.timestamp(), self.end.timestamp()).place((when or self.end).timestamp())


def axis(model: ModelReport, until: datetime | None) -> Axis:
    """Spans the rows and the episodes: a window may be far longer than either."""
    episodes = model.drift.episodes
    times = [when for found in episodes for when in (found.onset, found.detected, found.ended) if when]
    if model.timeline:
        end = model.timeline[-1].start + timedelta(seconds=model.timeline_seconds or 0)
        times += [model.timeline[0].start, min(end, until or end)]
    elif until:
        times.append(until)
    return Axis(min(times), max(times))
