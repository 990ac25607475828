"""Is this deployed model still as good as we said it was, and can we show it?"""

from typing import TYPE_CHECKING, Any

from robust_agent.core.errors import StoreError, UserError

if TYPE_CHECKING:
    from robust_agent.api import Agent

__all__ = ["Agent", "StoreError", "UserError"]


def __getattr__(name: str) -> Any:
    # On demand, so that `robust-agent --help` does not import polars and SQLAlchemy.
    if name == "Agent":
        from robust_agent.api import Agent

        return Agent
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
