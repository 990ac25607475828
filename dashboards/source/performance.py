"""One model against its goals and its reference."""

from grafana_foundation_sdk.models.dashboard import Dashboard, VariableHide

from dashboards.source.page import choice, every, page
from dashboards.source.panels import COUNT, SHARE, Column, Panel, band, figure, history, interval, lines, rows
from dashboards.source.queries import CURRENT, DRIFT, IN_WINDOW, MODEL, VERDICT, State, drift, one

FEATURED = f'robust_metric_info{{{MODEL}, featured="true"}}'
SELECTIVE = [State("no plain bias", "green"), State("selective", "orange")]
PAGING = [State("no", "transparent"), State("yes", "red")]
SERVED = [State("served", "transparent"), State("shadow", "purple")]


def dashboard() -> Dashboard:
    return page(
        "performance",
        "Does this model meet its goals, and where does it fall short?",
        {"Now": _now(), "Metrics over the last $window": _metrics(), "Where: $metric": _parts()},
        [
            choice("metric", FEATURED, "metric"),
            every(choice("featured", FEATURED, "metric")).hide(VariableHide.HIDE_VARIABLE),
        ],
    )


def goals(where: str, by: str, *, width: int = 24, link: str | None = None) -> Panel:
    limit = " or ".join(
        one("goal_limit", f'{where}, limit="{n}"', by) for n in ("min", "max", "max_drop", "max_gap")
    )
    return rows(
        "Goals",
        "Each is judged on its own window, and is met or violated only when its whole interval is. "
        "For a max_drop goal the value is the change from the reference, and the limit is the drop allowed. "
        "For a max_gap goal it is the gap between the best segment and the worst.",
        by,
        {
            "Verdict": Column(VERDICT.code("goal_verdict", where, by), VERDICT.shown),
            "Pages": Column(one("goal_paging", where, by), PAGING),
            **interval("Value", "goal_value", where, by),
            "Limit": Column(limit),
            "Labels": Column(one("goal_labelled", where, by), COUNT),
        },
        width=width,
        worst_first="Verdict",
        link=link,
    )


def _now() -> list[Panel]:
    verdict = Column(VERDICT.code("goal_verdict", MODEL, "model"), VERDICT.shown)
    episode = Column(drift(MODEL), DRIFT.shown)
    coverage = Column(one("label_coverage_ratio", IN_WINDOW), SHARE)
    selective = Column(one("labels_selective", IN_WINDOW), SELECTIVE)
    by_goal = VERDICT.code("goal_verdict", MODEL, "goal")
    return [
        figure("Goals", "The worst verdict among the model's goals.", verdict),
        figure("Drift", "Whether an episode is open, and what the labels show of it.", episode),
        figure("Results", "Stale results are left out.", Column(one("results_current", MODEL), CURRENT)),
        figure("Predictions", "In the window.", Column(one("window_predictions", IN_WINDOW), COUNT)),
        figure("Labelled", "Of the judged rows: with outcomes.wait, those old enough for a label.", coverage),
        figure("Labels", "Selective labels cannot settle a goal. An audit can.", selective),
        goals(MODEL, "goal", width=15),
        history("Verdicts", "Each goal over time.", by_goal, "{{goal}}", VERDICT.shown, width=9),
    ]


def _metrics() -> list[Panel]:
    each = band(
        "$featured",
        "The band is the 95% interval. Red: a goal's limit, though the goal may be judged on another window. "
        "Dotted: the reference. Purple: estimated without labels, unless labels have contradicted that.",
        "${featured}",
        IN_WINDOW,
        {
            "goal $1": one("goal_line", f'{IN_WINDOW}, metric="$featured"', "goal, side"),
            "reference": one("${featured}_reference", IN_WINDOW),
            "estimated": one("${featured}_estimated", IN_WINDOW),
        },
        width=24,
    )
    ends = {"Value": "", "Low": "_low", "High": "_high", "Reference": "_reference"}
    return [
        each.repeat("featured").repeat_direction("h").max_per_row(3),
        rows(
            "All metrics",
            "With their 95% intervals. An undefined metric is left out, and the report says why.",
            "metric",
            {heading: Column(_by_metric(end)) for heading, end in ends.items()},
            width=12,
        ),
        rows(
            "Classes",
            "Each class as the positive one, with the 95% interval of its recall. Empty without classes.",
            "class",
            {
                "Precision": Column(one("class_precision", IN_WINDOW, "class")),
                **interval("Recall", "class_recall", IN_WINDOW, "class"),
            },
            width=12,
        ),
    ]


def _by_metric(end: str) -> str:
    pattern = f'"robust_(.+){end}"'
    named = f'label_replace({{__name__=~{pattern}, {IN_WINDOW}}}, "metric", "$1", "__name__", {pattern})'
    return f"max by (metric) ({named} and on (metric) robust_metric_info{{{MODEL}}})"


def _parts() -> list[Panel]:
    shadow = {"Role": Column(one("version_shadow", IN_WINDOW, "version"), SERVED)}
    return [
        *_part("segment", "segment, value", "{{segment}} = {{value}}", {}),
        *_part("version", "version", "{{version}}", shadow),
    ]


def _part(kind: str, by: str, legend: str, more: dict[str, Column]) -> list[Panel]:
    name = f"{kind}_${{metric}}"
    counts = {
        heading: Column(one(f"{kind}_{heading.lower()}", IN_WINDOW, by), COUNT)
        for heading in ("Predictions", "Labelled")
    }
    return [
        lines(
            f"$metric by {kind}",
            "Small ones are noisy: see their intervals.",
            {legend: one(name, IN_WINDOW, by)},
        ),
        rows(
            f"$metric of each {kind}",
            "With its 95% interval. Past the cap, only the largest are here; the report has them all.",
            by,
            interval("Metric", name, IN_WINDOW, by) | counts | more,
            width=12,
        ),
    ]
