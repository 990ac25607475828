"""From weighted, clustered rows to estimates and verdicts. Pure functions over arrays."""

from importlib import import_module

from robust_agent.core.discovery import import_modules_of

import_modules_of(f"{__name__}.families")
import_module(f"{__name__}.catalogue")  # It tells which accumulators a model's own metrics need.
