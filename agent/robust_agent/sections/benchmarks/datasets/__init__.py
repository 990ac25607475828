"""A benchmark's fixed data."""
