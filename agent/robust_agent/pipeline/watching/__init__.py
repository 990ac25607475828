"""What the drift job is made of: its watchers, late rows, and changes that outlive their watcher."""
