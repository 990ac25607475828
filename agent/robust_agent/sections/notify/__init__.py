"""Telling people: what is noticed under a model's lock waits in the database until a receiver has it."""
