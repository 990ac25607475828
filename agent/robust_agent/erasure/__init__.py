"""Getting data out, and getting rid of it."""
