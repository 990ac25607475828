"""Field trials and incidents (clause 7.2)."""
