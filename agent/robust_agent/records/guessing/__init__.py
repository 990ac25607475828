"""A configuration from a sample of records."""
