"""Inputs that move by themselves: those that the timestamp gives, and counters."""
