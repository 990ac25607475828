"""A model's report as headings, lines and tables, in reading order. Terminal text and Markdown draw it."""

from collections.abc import Iterator, Mapping

from robust_agent.core.estimates import Estimate
from robust_agent.metrics.catalogue import headline, metrics_for
from robust_agent.render import audits, benchmarks, trials, wording
from robust_agent.render.parts import TONES, Line, Section, Table
from robust_agent.render.wording import number, share, with_interval
from robust_agent.sections.conclusion import direction_of_change
from robust_agent.sections.report import ModelReport, Performance, Slice

_ROWS_SHOWN = 8
_EPISODES_SHOWN = 3
_CHANGES_SHOWN = 5


def outline(report: ModelReport, *, everything: bool = False) -> list[Section]:
    """`everything` lifts the limits on how many metrics, segments and episodes are listed."""
    most = None if everything else _ROWS_SHOWN
    judged = report.matured or report
    sections = [
        Section("Goals", list(_goals(report, most))),
        *_performance(report, everything),
        Section("Estimated for the rows without labels", list(_estimate(report))),
        Section("Drift", list(_drift(report, everything))),
        Section("Inputs furthest from the reference", list(_distances(report, most))),
        Section("Classes", list(_classes(judged, most))),
        *(
            Section(f"By {name}", list(_slices(report, name, slices, most)))
            for name, slices in judged.segments.items()
        ),
        Section("Weak segments", list(_weak_segments(report))),
        Section("Versions", list(_versions(report, most))),
        *trials.sections(report),
        *audits.sections(report),
        *benchmarks.sections(report),
        Section("Notes", [Line(note, "quiet") for note in (*report.notes, *report.drift.caveats)]),
    ]
    return [section for section in sections if section.parts]


def _goals(report: ModelReport, most: int | None) -> Iterator[Line]:
    for goal in report.goals:
        yield Line(f"{goal.name}: {goal.verdict}", TONES[goal.verdict])
        measured = wording.measurement(goal, goal)
        labels = f"on {goal.labelled:,} labels, {share(goal.coverage)} of rows" if goal.labelled else ""
        found = f". Measured {measured} {labels}".rstrip() if measured else ""
        yield Line(f"Wanted {wording.requirement(goal)}{found}.", depth=1)
        if not goal.segments and (why := wording.explanation(goal)):
            yield Line(why, "quiet", 1)
        unmet = [(value, finding) for value, finding in goal.segments.items() if finding.verdict != "met"]
        unmet.sort(key=lambda entry: entry[1].verdict != "violated")
        for value, finding in unmet[:most]:
            details = filter(
                None, (finding.verdict, wording.measurement(goal, finding), wording.explanation(finding))
            )
            yield Line(f"{value}: {', '.join(details)}", TONES[finding.verdict], 1)
        yield from _more(len(unmet), most, 1)


def _performance(report: ModelReport, everything: bool) -> Iterator[Section]:
    names = list(report.metrics) if everything else wording.leading_metrics(report)
    if matured := report.matured:
        edges = (wording.moment(edge, report.timezone) for edge in (matured.since, matured.until))
        parts = [Line(wording.counts(matured.counts), "quiet"), *_metrics(report, matured, names, everything)]
        yield Section(f"Performance once labels are in ({' to '.join(edges)})", parts)
    title = "Performance so far" if report.matured else "Performance"
    yield Section(title, list(_metrics(report, report, names, everything)))


def _metrics(
    report: ModelReport, found: Performance, names: list[str], explained: bool
) -> Iterator[Table | Line]:
    if not found.counts.predictions:
        return
    catalogue = metrics_for(report.task)
    rows: list[list[str | Line]] = []
    for name in names:
        estimate, moved = found.metrics[name], found.change.get(name, Estimate(None))
        value = number(estimate.value) + (
            f" (as {number(estimate.signed, signed=True)})" if estimate.signed else ""
        )
        row: list[str | Line] = [name, value, Line(wording.interval(estimate), "quiet")]
        if found.reference:
            way = "" if found.label_bias else direction_of_change(catalogue[name], moved)
            shift = "" if moved.value is None else f"{number(moved.value, signed=True)} {way}".rstrip()
            row += [number(found.reference[name].value), Line(shift, TONES.get(way, "plain"))]
        rows.append([*row, Line(catalogue[name].explanation, "quiet")] if explained else row)
    header = ["", "production", "95% interval", *(["reference", "change"] if found.reference else [])]
    yield Table([*header, ""] if explained else header, rows)
    reasons = dict.fromkeys(found.metrics[name].reason for name in names if found.metrics[name].value is None)
    yield from (Line(f"{wording.UNDEFINED}: {reason}", "quiet") for reason in reasons)


def _estimate(report: ModelReport) -> Iterator[Line]:
    if not (estimation := report.estimation) or not estimation.rows:
        return
    if estimation.withdrawn:
        yield Line(f"Withdrawn: {estimation.withdrawn}", "doubt")
        return
    shown = [
        f"{name} {with_interval(report.estimated[name])}"
        for name in headline(report.task)[:4]
        if name in report.estimated
    ]
    yield Line(", ".join(shown))
    record = estimation.record
    checked = (
        f"Its {record.metric} erred by {number(record.mean_error)} on average, on {record.labels:,} labels."
        if record
        else "No label has checked it yet."
    )
    yield Line(f"From the scores of {estimation.rows:,} rows; it decides no goal. {checked}", "quiet")


def _drift(report: ModelReport, everything: bool) -> Iterator[Line]:
    zone, episodes = report.timezone, report.drift.episodes
    for silence in report.drift.silences:
        yield Line(f"{silence.description}, {wording.lifetime(silence, zone)}", "doubt")
    ranked = sorted(episodes, key=lambda episode: (episode.ended is None, episode.onset), reverse=True)
    most_episodes, most_changes = (None, None) if everything else (_EPISODES_SHOWN, _CHANGES_SHOWN)
    for episode in ranked[:most_episodes]:
        state = "Open" if episode.ended is None else "Over,"
        heading = (
            f"{state} {wording.lifetime(episode, zone)}, detected {wording.moment(episode.detected, zone)}"
        )
        yield Line(heading, "doubt" if episode.ended is None else "plain")
        yield Line(wording.effect(episode), TONES[episode.performance], 1)
        for change in episode.changes[:most_changes]:
            yield Line(f"{change.description}, {wording.lifetime(change, zone)}", depth=1)
        yield from _more(len(episode.changes), most_changes, 1)
    yield from _more(len(episodes), most_episodes)


def _distances(report: ModelReport, most: int | None) -> Iterator[Table | Line]:
    features = report.drift.features.items()
    shifted = sorted(
        (entry for entry in features if entry[1].shifted or not most), key=lambda e: -(e[1].distance or 0)
    )
    rows: list[list[str | Line]] = []
    for name, feature in shifted[:most]:
        faults = {
            "missing": feature.missing,
            "infinite": feature.infinite,
            "of the wrong type": feature.wrong_type,
            "outside its domain": feature.outside,
        }
        remarks = [f"{share(count / feature.rows)} {fault}" for fault, count in faults.items() if count]
        if feature.unseen:
            remarks.append(f"unseen: {', '.join(list(feature.unseen)[:3])}")
        rows.append([name, number(feature.distance), Line("; ".join(remarks), "quiet")])
    if rows:
        yield Table(["", "distance (0 to 1)", ""], rows)
    yield from _more(len(shifted), most)


def _classes(found: Performance, most: int | None) -> Iterator[Table | Line]:
    if not found.counts.labelled or not found.per_class:
        return
    names = ["prevalence", "precision", "recall", "f1"]
    weakest = sorted(
        found.per_class.items(), key=lambda entry: (entry[1]["f1"].value is None, entry[1]["f1"].value or 0)
    )
    yield Table(
        ["", *names],
        [[label, *(number(metrics[name].value) for name in names)] for label, metrics in weakest[:most]],
    )
    yield from _more(len(weakest), most)


def _slices(
    report: ModelReport, name: str, slices: Mapping[str, Slice], most: int | None
) -> Iterator[Table | Line]:
    fitting = (goal for goal in report.goals if goal.of_class is None and goal.each in (name, None))
    goals = [goal.metric for goal in sorted(fitting, key=lambda goal: goal.each is None)]
    metric = goals[0] if goals else headline(report.task)[0]
    largest = sorted(slices.items(), key=lambda entry: -entry[1].counts.predictions)
    rows: list[list[str | Line]] = []
    for label, found in largest[:most]:
        moved = found.change.get(metric, Estimate(None))
        shift = "" if moved.value is None else number(moved.value, signed=True)
        rows.append(
            [
                label,
                f"{found.counts.predictions:,}",
                share(found.counts.coverage),
                with_interval(found.metrics[metric]),
                shift,
            ]
        )
    if rows:
        yield Table(["", "predictions", "labelled", metric, "change" if report.reference else ""], rows)
    yield from _more(len(largest), most)


def _weak_segments(report: ModelReport) -> Iterator[Line]:
    for weak in report.weak_segments:
        contrast = (
            f"{weak.metric} {with_interval(weak.inside)} against {number(weak.outside.value)} elsewhere"
        )
        yield Line(f"{weak.description} ({share(weak.share)} of rows): {contrast}")


def _versions(report: ModelReport, most: int | None) -> Iterator[Table | Line]:
    versions = (report.matured or report).versions
    if len(versions) > 1 or any(version.shadow for version in versions.values()):
        labelled = {
            name + (" (shadow)" if version.shadow else ""): version for name, version in versions.items()
        }
        yield from _slices(report, "", labelled, most)
    for pair in report.pairs:
        comparison = pair.comparison
        agreement = f"agree on {share(comparison.agreement.value)}, kappa {number(comparison.kappa.value)}"
        if report.task == "regression":
            agreement = f"their predictions' correlation is {number(comparison.agreement.value)}"
        agreement = "" if comparison.agreement.value is None else f": {agreement}"
        yield Line(f"{pair.candidate} against {pair.control}, on {comparison.rows:,} shared ids{agreement}")
        for name in headline(report.task):
            if (difference := comparison.difference.get(name)) and difference.value is not None:
                way = direction_of_change(metrics_for(report.task)[name], difference)
                yield Line(
                    f"{name} {with_interval(difference, signed=True)} {way}".rstrip(),
                    TONES.get(way, "plain"),
                    1,
                )


def _more(count: int, most: int | None, depth: int = 0) -> Iterator[Line]:
    if most is not None and count > most:
        yield Line(f"and {count - most:,} more (--all lists them)", "quiet", depth)
