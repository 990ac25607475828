"""For the callers that have yet to follow the move."""

from robust_agent.render.prometheus import Text, as_text, joined
from robust_agent.sections.display import series

__all__ = ["Series", "joined"]


class Series(series.Series):
    @classmethod
    def start(cls, **labels: str) -> "Series":
        return cls({}, ())

    def text(self) -> Text:
        return as_text(self.families)
