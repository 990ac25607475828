"""What rows add up to. Any split of them merges to the same."""
