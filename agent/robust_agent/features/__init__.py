"""The kinds of input, one to a file."""
