"""Export, backup and erasure."""
