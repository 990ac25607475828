"""Rows that are close in time are alike: by how much, and what that adds to an interval."""
