"""NannyML's estimates for the files of benchmarks/regression_estimates.py. Runs in its own environment."""

import json
import sys
import warnings
from pathlib import Path

import nannyml
import pandas as pd

warnings.simplefilter("ignore")
folder, *metrics = sys.argv[1:]
estimates = {}
for path in Path(folder).glob("*.reference.parquet"):
    name, reference = path.name.split(".")[0], pd.read_parquet(path)
    current = pd.read_parquet(path.with_name(f"{name}.current.parquet"))
    windows = current.pop("window").nunique()
    estimator = nannyml.DLE(
        feature_column_names=[its for its in current if its not in ("prediction", "outcome", "timestamp")],
        y_pred="prediction",
        y_true="outcome",
        metrics=metrics,
        hyperparameters={"n_jobs": 1, "verbose": -1},
        chunk_size=len(current) // windows,
    ).fit(reference)
    frame = estimator.estimate(current.drop(columns="outcome")).filter(period="analysis").to_df()
    estimates[name] = [frame[metric, "value"].tolist() for metric in metrics]
Path(folder, "estimates.json").write_text(json.dumps(estimates))
