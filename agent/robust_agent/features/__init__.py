"""The kinds of input, one to a file."""

from robust_agent.core.discovery import import_modules_of
from robust_agent.features.base import REGISTERED, FeatureType

import_modules_of(__name__)

RELEASED = ("numeric", "categorical", "vector")
"""Stored signals are in this order, so later kinds follow these."""
FEATURE_TYPES = {name: REGISTERED[name] for name in (*RELEASED, *REGISTERED)}
ROLES = {name: role for kind in FEATURE_TYPES.values() for name, role in kind.roles.items()}

__all__ = ["FEATURE_TYPES", "ROLES", "FeatureType"]
