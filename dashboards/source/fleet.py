"""Which models need someone."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards.source.page import page, to_the_model
from dashboards.source.panels import COUNT, SHARE, Column, Panel, figure, history, lines, rows
from dashboards.source.performance import goals
from dashboards.source.queries import (
    CURRENT,
    DRIFT,
    MODELS,
    SILENCE,
    VERDICT,
    drift,
    not_watched,
    one,
    per_minute,
    silence,
)

IN_WINDOW = f'{MODELS}, window="$window"'
VERDICTS = VERDICT.code("goal_verdict", MODELS, "model")
DRIFTS = drift(MODELS)
SILENCES = silence(MODELS)
RESULTS = one("results_current", MODELS)

COUNTS = {
    "Violating a goal": ("Models with a violated goal.", f"{VERDICTS} == bool 2", "red"),
    "Undecided": (
        "Models with no violated goal, and one not yet settled.",
        f"{VERDICTS} == bool 1",
        "yellow",
    ),
    "Drifting": ("Models with an open episode that nobody has acknowledged.", f"{DRIFTS} > bool 1", "orange"),
    "Silent": ("Models whose traffic or labels have stopped.", f"{SILENCES} > bool 0", "orange"),
    "Not watched": (
        "Models without current results, or whose drift is not being judged. The report says why.",
        not_watched(MODELS),
        "red",
    ),
    "Open incidents": ("Incidents not yet closed.", one("incidents_open", MODELS, "model, level"), "orange"),
}


def dashboard() -> Dashboard:
    models = rows(
        "Models",
        "The worst verdict among each model's goals; a dash if it has none. A name opens the model.",
        "model",
        {
            "Goals": Column(VERDICTS, VERDICT.shown),
            "Drift": Column(DRIFTS, DRIFT.shown),
            "Arrivals": Column(SILENCES, SILENCE.shown),
            "Results": Column(RESULTS, CURRENT),
            "Predictions": Column(one("window_predictions", IN_WINDOW), COUNT),
            "Labelled": Column(one("label_coverage_ratio", IN_WINDOW), SHARE),
        },
        worst_first="Goals",
        link=to_the_model("performance"),
    )
    counts = [
        figure(title, description, Column(f"sum({query})", COUNT), alarm=color)
        for title, (description, query, color) in COUNTS.items()
    ]
    over_time: list[Panel] = [
        history("Verdicts", "The worst among each model's goals.", VERDICTS, "{{model}}", VERDICT.shown),
        history("Drift", "Episodes, and what labels show of them.", DRIFTS, "{{model}}", DRIFT.shown),
        lines(
            "Predictions a minute",
            "By when they were stored, so a loaded file shows as a spike.",
            {"{{model}}": per_minute("predictions", MODELS)},
            "short",
            width=24,
        ),
    ]
    return page(
        "fleet",
        "Is every model still as good as we said it was?",
        {
            "Now": [*counts, models, goals(MODELS, "model, goal", link=to_the_model("performance"))],
            "Over time": over_time,
        },
    )
