"""The report for people and for Prometheus. Nothing here computes a statistic."""
