"""The series at `/metrics`."""

from robust_agent.present.prometheus.exporter import Exporter

__all__ = ["Exporter"]
