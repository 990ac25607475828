"""The work that turns stored records into summaries and drift changes, under one lock a model."""
