"""PromQL that several dashboards share.

Agents on one database all export the same figures, so those are taken with `max`, never summed.
"""

from typing import NamedTuple

MODEL = 'model="$model"'
MODELS = 'model=~"$model"'
IN_WINDOW = f'{MODEL}, window="$window"'


class State(NamedTuple):
    text: str
    color: str


class States(NamedTuple):
    """Values of a label, from the least grave to the gravest."""

    label: str
    values: dict[str, State]

    def code(self, name: str, where: str, by: str) -> str:
        """The place among `values` of the gravest state that holds."""
        graver = list(enumerate(self.values))[1:]
        parts = (f'robust_{name}{{{where}, {self.label}="{value}"}} * {place}' for place, value in graver)
        return f"max by ({by}) ({' or '.join(parts)})"

    @property
    def shown(self) -> list[State]:
        return list(self.values.values())


VERDICT = States(
    "verdict",
    {
        "met": State("met", "green"),
        "undecided": State("undecided", "yellow"),
        "violated": State("violated", "red"),
    },
)
DRIFT = States(
    "performance",
    {
        "none": State("no drift", "green"),
        "acknowledged": State("drift, acknowledged", "blue"),
        "held": State("drift, performance held", "yellow"),
        "unknown": State("drift, effect unknown", "orange"),
        "fell": State("drift, performance fell", "red"),
    },
)
SILENCE = States(
    "stream",
    {
        "none": State("no silence", "green"),
        "labels": State("labels stopped", "orange"),
        "traffic": State("traffic stopped", "red"),
    },
)
CURRENT = [State("stale", "red"), State("current", "green")]


def one(name: str, where: str, by: str = "model") -> str:
    return f"max by ({by}) (robust_{name}{{{where}}})"


def per_minute(counter: str, where: str, by: str = "model") -> str:
    return f"60 * max by ({by}) (rate(robust_{counter}_total{{{where}}}[$__rate_interval]))"


def age(moment: str, where: str, by: str = "model") -> str:
    return f"time() - {one(f'{moment}_timestamp_seconds', where, by)}"


def _calm_needs_rows(code: str, where: str) -> str:
    """A model with no rows in any window raises no alarm, which is no sign that all is well."""
    return f"({code} > 0 or {code} and {one('window_predictions', where)} > 0)"


def drift(where: str) -> str:
    """An open episode counts as 1, or by its effect while it is not acknowledged."""
    effects = list(enumerate(DRIFT.values))[2:]
    graded = " or ".join(
        f'robust_drift_performance{{{where}, performance="{it}"}} * {n}' for n, it in effects
    )
    alerting = f"({graded}) unless robust_drift_unacknowledged == 0"
    return _calm_needs_rows(f"max by (model) ({alerting} or robust_drift_performance{{{where}}})", where)


def silence(where: str) -> str:
    return _calm_needs_rows(SILENCE.code("silent", where, "model"), where)


def not_watched(where: str) -> str:
    """Models whose results are stale, or whose drift is not being judged: both lack `drift_active`."""
    return f"0 * {one('drift_active', where)} or 1 + 0 * {one('results_current', where)}"
