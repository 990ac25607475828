"""From clean rows to mergeable digests. The jobs and `compare` share this; it knows no database."""
