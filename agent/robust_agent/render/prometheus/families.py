"""Series gathered by name, and their text."""

from collections.abc import Iterable
from typing import NamedTuple

from prometheus_client import generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from robust_agent.core.estimates import Estimate
from robust_agent.core.times import SECOND

Text = dict[str, tuple[bytes, bytes]]
"""For each name: its HELP and TYPE lines, and its samples."""


class Series(NamedTuple):
    """Adds series that share some labels. Each name gets the prefix `robust_`."""

    families: dict[str, Metric]
    labels: dict[str, str]

    @classmethod
    def start(cls, **labels: str) -> "Series":
        return cls({}, labels)

    def of(self, **labels: str) -> "Series":
        return Series(self.families, self.labels | labels)

    def add(self, name: str, help: str, value: float | None) -> None:
        """An undefined value has no series: 0 would read as a measurement."""
        if value is None:
            return
        name = f"robust_{name}"
        if name not in self.families:
            kind = "counter" if name.endswith("_total") else "gauge"
            self.families[name] = Metric(name.removesuffix("_total"), help, kind)
        self.families[name].add_sample(name, self.labels, value)

    def moment(self, name: str, help: str, instant: int | None) -> None:
        self.add(f"{name}_timestamp_seconds", help, None if instant is None else instant / SECOND)

    def estimate(self, name: str, help: str, estimate: Estimate) -> None:
        self.add(name, help, estimate.value)
        self.add(f"{name}_low", f"Lower end of the interval of robust_{name}.", estimate.low)
        self.add(f"{name}_high", f"Upper end of the interval of robust_{name}.", estimate.high)

    def state(self, name: str, help: str, label: str, states: Iterable[str], holding: Iterable[str]) -> None:
        """A series for every state, so that none comes and goes."""
        held = set(holding)
        for state in states:
            self.of(**{label: state}).add(name, help, state in held)

    def text(self) -> Text:
        rendered = {}
        for name, family in self.families.items():
            help, kind, samples = generate_latest(_One(family)).split(b"\n", 2)
            rendered[name] = b"%b\n%b\n" % (help, kind), samples
        return rendered


class _One(Collector):
    def __init__(self, family: Metric) -> None:
        self._family = family

    def collect(self) -> list[Metric]:
        return [self._family]


def joined(texts: Iterable[Text]) -> bytes:
    """The format wants all the samples of a name together, under one heading."""
    grouped: dict[str, list[bytes]] = {}
    for text in texts:
        for name, (heading, samples) in text.items():
            grouped.setdefault(name, [heading]).append(samples)
    return b"".join(piece for pieces in grouped.values() for piece in pieces)
