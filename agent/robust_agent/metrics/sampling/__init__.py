"""Samples drawn with unequal probabilities, as audits are."""
