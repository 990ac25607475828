"""The tests that open a change, one to a file."""

from robust_agent.core.discovery import import_modules_of
from robust_agent.drift.detectors.base import DETECTORS, Detector

import_modules_of(__name__)

__all__ = ["DETECTORS", "Detector"]
