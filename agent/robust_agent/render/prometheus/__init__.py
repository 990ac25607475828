"""The series at `/metrics`."""

from robust_agent.render.prometheus.exporter import Exporter

__all__ = ["Exporter"]
