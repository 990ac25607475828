"""Drift detection. Pure functions over arrays."""
