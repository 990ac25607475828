"""What a user decides about drift alarms. Everything else comes from the reference."""

import msgspec


class Settings(msgspec.Struct, frozen=True):
    false_alarm_rows: int = 100_000_000
    """With nothing changed, the model as a whole raises at most one episode in this many rows."""
    min_shift: float = 0.2
    """The smallest shift worth reporting, in standard deviations of the reference."""
    cadence: int | None = None
    """A batch model's time between runs."""
    timezone: str = "UTC"
    """Whose hours and weekends the traffic follows."""
    detector: str = "page_hinkley"
    """The one of river's that finds sudden changes."""

    @property
    def lasting(self) -> dict[str, object]:
        """Those on which stored profiles and state depend."""
        return {name: value for name, value in msgspec.structs.asdict(self).items() if name != "detector"}
