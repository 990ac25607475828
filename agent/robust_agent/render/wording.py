"""For the callers that have yet to follow the move."""

from robust_agent.sections.display.wording import moment, plural

__all__ = ["moment", "plural"]
