"""Trials, incidents, audits and benchmark runs, each kept as a document that its reader names the type of."""
