"""Evidence for an assessor (clause 4.1.2)."""
