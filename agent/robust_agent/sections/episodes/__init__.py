"""Episodes as people handle them: their ids, and what was decided about each."""
