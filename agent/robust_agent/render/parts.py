"""For the callers that have yet to follow the move."""

from robust_agent.sections.display.parts import Block as Section

__all__ = ["Section"]
