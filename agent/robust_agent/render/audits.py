"""For the callers that have yet to follow the move."""

from robust_agent.sections.contents.audits import after_draw
from robust_agent.sections.contents.audits import audit_block as section

__all__ = ["after_draw", "section"]
