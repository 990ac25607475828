"""Getting data out: exports and backups."""
