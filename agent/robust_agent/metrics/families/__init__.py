"""Metrics and the accumulators that they need. A file here registers its own."""
