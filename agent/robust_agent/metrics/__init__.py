"""From weighted, clustered rows to estimates and verdicts. Pure functions over arrays."""

from robust_agent.core.discovery import import_modules_of

import_modules_of(f"{__name__}.families")
