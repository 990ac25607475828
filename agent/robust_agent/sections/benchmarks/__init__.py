"""Benchmarks on fixed and perturbed data (clause 7.4, Annex A)."""
