"""Stands in for the people: two reviewers of audit.xlsx or, once there is ties.xlsx, its adjudicator."""

from pathlib import Path

import polars as pl

TRUTH = pl.read_csv("truth.csv", infer_schema=False)
OTHER = {"normal": "fracture", "fracture": "normal"}


def fill(blank, saved, reviewer, rows=None, slips=0):
    sheet = pl.read_excel(blank, infer_schema_length=0).drop("outcome")
    sheet = sheet.join(TRUTH, on="id", maintain_order="left")[:rows]
    outcome = pl.concat([sheet["outcome"][:slips].replace(OTHER), sheet["outcome"][slips:]])
    sheet.with_columns(outcome, reviewer=pl.lit(reviewer)).write_excel(saved)


if Path("ties.xlsx").exists():
    fill("ties.xlsx", "ties.xlsx", "adjudicator")
else:
    fill("audit.xlsx", "first.xlsx", "first")
    fill("audit.xlsx", "second.xlsx", "second", rows=100, slips=3)
