"""The search for segments in which a model does worse."""
