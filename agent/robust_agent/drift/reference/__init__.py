"""What is learned from a reference, and how later rows are read against it."""
