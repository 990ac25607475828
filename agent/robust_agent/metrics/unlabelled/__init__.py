"""Metrics estimated without labels."""
