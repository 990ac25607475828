"""Gauges as plain data, which can be stored, and compared with the last run's."""

from collections.abc import Iterable
from typing import NamedTuple, get_args

from robust_agent.core.estimates import Estimate, Verdict
from robust_agent.core.times import SECOND
from robust_agent.sections.report import Finding

Labels = tuple[tuple[str, str], ...]
Families = dict[str, tuple[str, dict[Labels, float]]]
"""For each name: its help, and its samples."""


class Series(NamedTuple):
    """Adds series that share some labels. Each name gets the prefix `robust_`."""

    families: Families
    labels: Labels

    @classmethod
    def start(cls, **labels: str) -> "Series":
        return cls({}, ()).of(**labels)

    def of(self, **labels: str | bool) -> "Series":
        pairs = ((name, its if isinstance(its, str) else str(its).lower()) for name, its in labels.items())
        return Series(self.families, (*self.labels, *pairs))

    def without(self, label: str) -> "Series":
        return Series(self.families, tuple(pair for pair in self.labels if pair[0] != label))

    def add(self, name: str, help: str, value: float | None) -> None:
        """An undefined value has no series: 0 would read as a measurement."""
        if value is not None:
            self.families.setdefault(f"robust_{name}", (help, {}))[1][self.labels] = float(value)

    def moment(self, name: str, help: str, instant: int | None) -> None:
        self.add(f"{name}_timestamp_seconds", help, None if instant is None else instant / SECOND)

    def estimate(self, name: str, help: str, estimate: Estimate | Finding) -> None:
        self.add(name, help, estimate.value)
        self.add(f"{name}_low", f"Lower end of the interval of robust_{name}.", estimate.low)
        self.add(f"{name}_high", f"Upper end of the interval of robust_{name}.", estimate.high)

    def state(self, name: str, help: str, label: str, states: Iterable[str], holding: Iterable[str]) -> None:
        """A series for every state, so that none comes and goes."""
        held = set(holding)
        for state in states:
            self.of(**{label: state}).add(name, help, state in held)

    def rows(self, kind: str, predictions: int, labelled: int) -> None:
        self.add(f"{kind}_predictions", f"Predictions of the {kind}, up to the present.", predictions)
        self.add(f"{kind}_labelled", f"Labelled rows behind the {kind}'s metrics.", labelled)

    def verdict(self, name: str, help: str, verdict: Verdict) -> None:
        self.state(name, help, "verdict", get_args(Verdict), [verdict])
