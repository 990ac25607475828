"""Whether the agents keep up, and whether anything is lost."""

from functools import partial

from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards.source.page import page, to_the_model
from dashboards.source.panels import AGE, COUNT, SECONDS, SHARE, Column, Panel, figure, history, lines, rows
from dashboards.source.queries import CURRENT, MODELS, State, age, not_watched, one, per_minute

DATABASE = [State("down", "red"), State("up", "green")]
FAILING = [State("working", "green"), State("failing", "red")]
RELOAD = [State("in force", "green"), State("refused", "red")]
BY_JOB = "model, job_name"
JOB_FAILING = one("job_failing", MODELS, BY_JOB)
# The latest run stays exported when the jobs have stopped, and its success is then no news.
JOB_STATES = f"({JOB_FAILING} == 1 or {JOB_FAILING} and on (model) {one('results_current', MODELS)} == 1)"
BACKLOG_AGE = f"({age('backlog_oldest', MODELS)}) or 0 * {one('backlog_batches', MODELS)}"
WAITING = one("notify_waiting", MODELS, "model, receiver")
UNSENT = f"sum by (model) ({WAITING}) or 0 * {one('results_current', MODELS)}"
WRITES = 'route=~"/v1/models/.+"'


def dashboard() -> Dashboard:
    return page(
        "health",
        "Are the agents keeping up, and is any record being lost?",
        {"Now": _now(), "Jobs": _jobs(), "Records": _records(), "Processes": _processes()},
    )


def _in_range(counter: str, where: str) -> str:
    return f"increase(robust_{counter}_total{{{where}}}[$__range])"


def _now() -> list[Panel]:
    dropped = f"round(sum(max by (model, reason) ({_in_range('collector_dropped', MODELS)})))"
    refusals = _in_range("http_requests", f'{WRITES}, code!="200"')
    small = partial(figure, width=3)
    return [
        small("Agents", "Those that Prometheus reaches.", Column("count(robust_interval_seconds)", COUNT)),
        small("Database", "Down if any agent cannot reach it.", Column("min(robust_database_up)", DATABASE)),
        small(
            "Configuration",
            "Refused if any agent kept its old one at a reload. Its log has the cause.",
            Column("max(robust_reload_failed)", RELOAD),
        ),
        small(
            "Not watched",
            "Models without current results, or whose drift is not being judged.",
            Column(f"sum({not_watched(MODELS)})", COUNT),
            alarm="red",
        ),
        small(
            "Failing jobs", "The agent's log has the cause.", Column(f"sum({JOB_STATES})", COUNT), alarm="red"
        ),
        small(
            "Dropped", "Records that collectors lost, in the time range.", Column(dropped, COUNT), alarm="red"
        ),
        small(
            "Refused",
            "Posts of records that were not stored, in the time range.",
            Column(f"round(sum({refusals}))", COUNT),
            alarm="orange",
        ),
        small(
            "Held events",
            "KServe events that wait in memory, in the agent that has most. A restart would lose them.",
            Column("max(robust_kserve_held_events)", COUNT),
        ),
        rows(
            "Models",
            "A name opens the model.",
            "model",
            {
                "Results": Column(one("results_current", MODELS), CURRENT),
                "Unsent messages": Column(UNSENT, COUNT),
                "Since last run": Column(age("run", MODELS), AGE),
                "Since last prediction": Column(age("last_prediction", MODELS), AGE),
                "Since last outcome": Column(age("last_outcome", MODELS), AGE),
                "Waiting commits": Column(one("backlog_batches", MODELS), COUNT),
                "Set aside": Column(one("rejected_records", MODELS), COUNT),
                "Unmatched outcomes": Column(one("unmatched_outcomes", MODELS), COUNT),
            },
            worst_first="Since last run",
            link=to_the_model("performance"),
        ),
    ]


def _jobs() -> list[Panel]:
    by = BY_JOB
    return [
        rows(
            "Jobs",
            "A job with nothing to do counts as a success.",
            by,
            {
                "State": Column(JOB_STATES, FAILING),
                "Since last success": Column(age("job_last_success", MODELS, by), AGE),
                "Failures": Column(f"round(max by ({by}) ({_in_range('job_failures', MODELS)}))", COUNT),
            },
            width=12,
            worst_first="State",
        ),
        lines(
            "Length of a run",
            "Runs that take longer than the interval delay the figures.",
            {"{{model}}": one("run_duration_seconds", MODELS), "interval": "max(robust_interval_seconds)"},
            SECONDS,
            width=6,
        ),
        lines(
            "Age of the backlog",
            "How long the oldest stored commit has waited for the jobs. Up to one interval is usual.",
            {"{{model}}": BACKLOG_AGE},
            SECONDS,
            width=6,
        ),
    ]


def _records() -> list[Panel]:
    answers = f"60 * sum by (route, code) (rate(robust_http_requests_total{{{WRITES}}}[$__rate_interval]))"
    seen = f"sum by (route, code) (robust_http_requests_total{{{WRITES}}}) > 0"
    return [
        lines(
            "Stored a minute",
            "Predictions and outcomes, by when the jobs took them in.",
            {f"{{{{model}}}} {kind}": per_minute(kind, MODELS) for kind in ("predictions", "outcomes")},
            "short",
        ),
        lines(
            "Posts a minute",
            "To all agents and for all models, by answer. Any code but 200 means that nothing was stored.",
            {"{{code}} {{route}}": f"{answers} and {seen}"},
            "short",
        ),
        lines(
            "Dropped by collectors a minute",
            "These never reached an agent. The collector reports them with its next batch.",
            {"{{reason}}": f"sum by (reason) ({per_minute('collector_dropped', MODELS, 'model, reason')})"},
            "short",
        ),
        lines(
            "Set aside and unmatched",
            "`robust-agent rejects` gives the reasons. Unmatched outcomes still await their prediction.",
            {
                "{{model}} set aside": one("rejected_records", MODELS),
                "{{model}} unmatched": one("unmatched_outcomes", MODELS),
            },
            COUNT,
        ),
    ]


def _processes() -> list[Panel]:
    cpu = "rate(robust_process_cpu_seconds_total[$__rate_interval])"
    space = {"database": "max(robust_database_size_bytes)", "free": "min(robust_database_free_bytes)"}
    return [
        lines("CPU", "Of one core, for each agent.", {"{{instance}}": cpu}, SHARE, width=8),
        history(
            "Database", "As each agent finds it.", "robust_database_up", "{{instance}}", DATABASE, width=8
        ),
        lines("Disk", "Free space is known for SQLite only.", space, "bytes", width=8),
    ]
