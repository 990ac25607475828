"""From weighted, clustered rows to estimates and verdicts. Pure functions over arrays."""
