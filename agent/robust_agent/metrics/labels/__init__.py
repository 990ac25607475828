"""Whether the rows that have labels can stand for all rows."""
