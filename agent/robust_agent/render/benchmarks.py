"""For the callers that have yet to follow the move."""

from robust_agent.sections.contents.benchmarks import in_full

__all__ = ["in_full"]
