"""Differences between versions, arms, or answers to the same rows."""
