"""Logs a model's predictions to robust-agent without slowing the model."""

from robust_collectors.assignment import assign
from robust_collectors.collector import Collector
from robust_collectors.privacy import hash_input
from robust_collectors.transport import Refused, Transport
from robust_collectors.wrappers import LoggedModel, wrap

__all__ = ["Collector", "LoggedModel", "Refused", "Transport", "assign", "hash_input", "wrap"]
