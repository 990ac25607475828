"""Stands in for a reviewer: fills in audit.csv by checking each sum."""

import polars as pl

sheet = pl.read_csv("audit.csv", infer_schema=False)
asked = pl.col("prompt").str.extract_all("[0-9]+").cast(pl.List(pl.Int64))
said = pl.col("prediction").str.extract("([0-9]+)").cast(pl.Int64)
verdict = pl.when(said == asked.list.first() * asked.list.last()).then(pl.lit("yes")).otherwise(pl.lit("no"))
sheet.with_columns(verdict.alias("outcome: correct"), reviewer=pl.lit("script")).write_csv("audit.csv")
