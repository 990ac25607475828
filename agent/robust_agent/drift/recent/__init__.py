"""What a stream's own past says: its values block by block, its habits, and breaks in it."""
