"""What has changed in one model's inputs."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards.source.page import page
from dashboards.source.panels import AGE, COUNT, SHARE, Column, Panel, bars, figure, history, lines, rows
from dashboards.source.queries import DRIFT, IN_WINDOW, MODEL, SILENCE, State, age, drift, one, silence

SHIFTED = [State("no", "transparent"), State("yes", "orange")]
DRIFTS = drift(MODEL)
DISTANCES = one("feature_distance", IN_WINDOW, "feature")
SHIFTS = one("feature_shifted", IN_WINDOW, "feature")
FAULTS = one("feature_fault_ratio", IN_WINDOW, "feature, fault")
DISTANCE = "Jensen-Shannon distance from the reference: 0 is the same, 1 is nothing in common."


def dashboard() -> Dashboard:
    return page(
        "drift",
        "What has changed in this model's data, since when, and did it do harm?",
        {"Now": _now(), "Inputs over the last $window": _inputs(), "Data quality": _quality()},
    )


def _now() -> list[Panel]:
    arrivals = Column(silence(MODEL), SILENCE.shown)
    by = "signal, kind, segment, value"
    return [
        figure("Drift", "What the labels show of the open episode.", Column(DRIFTS, DRIFT.shown), width=6),
        figure(
            "Began", "How long ago the open episode began.", Column(age("drift_onset", MODEL), AGE), width=6
        ),
        figure(
            "Shifted inputs",
            "Named by a detector, or farther from the reference than chance allows.",
            Column(f"sum({SHIFTS})", COUNT),
            width=6,
            alarm="orange",
        ),
        figure("Arrivals", "Traffic or labels that have paused far longer than usual.", arrivals, width=6),
        rows(
            "What is changing",
            "The changes of the open episodes. Inputs are the likely causes; outputs and loss are effects.",
            by,
            {"For": Column(age("drift_change", MODEL, by), AGE)},
            width=12,
            worst_first="For",
        ),
        history("Episodes", "From detection to end.", DRIFTS, "{{model}}", DRIFT.shown),
    ]


def _inputs() -> list[Panel]:
    farthest = f"topk(10, max by (feature) (robust_feature_distance{{{IN_WINDOW}}} @ end()))"
    return [
        lines(
            "Distance of the ten farthest",
            f"{DISTANCE} A small window lies farther by chance alone.",
            {"{{feature}}": f"{DISTANCES} and on (feature) {farthest}"},
        ).min(0),
        rows(
            "Every input",
            f"{DISTANCE} The report has the histograms.",
            "feature",
            {"Distance": Column(DISTANCES), "Shifted": Column(SHIFTS, SHIFTED)},
            width=12,
            worst_first="Distance",
        ),
    ]


def _quality() -> list[Panel]:
    return [
        bars(
            "Commonest faults",
            "Share of rows that are missing, mistyped, infinite, outside the domain or an unseen category.",
            f"topk(10, {FAULTS})",
            "{{feature}}: {{fault}}",
            SHARE,
            width=8,
        ),
        lines(
            "Faults over time",
            "For each fault, the share of rows in the input that has most of it.",
            {"{{fault}}": one("feature_fault_ratio", IN_WINDOW, "fault")},
            SHARE,
            width=8,
        ),
        lines(
            "Labelled",
            "Share of the judged rows that have a label.",
            {"labelled": one("label_coverage_ratio", IN_WINDOW)},
            SHARE,
            width=8,
        ).max(1),
    ]
