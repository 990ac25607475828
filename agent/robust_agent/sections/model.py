"""For the callers that have yet to follow the move."""

from robust_agent.sections.assessment import period_for

__all__ = ["period_for"]
