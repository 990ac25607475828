"""What each threshold on the scores would have given."""
