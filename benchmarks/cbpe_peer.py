"""NannyML's estimates for the files that benchmarks/estimates.py writes. Runs in its own environment."""

import json
import sys
import warnings
from pathlib import Path

import nannyml
import pandas as pd

warnings.filterwarnings("ignore", "The resulting number of chunks is too low")
folder, window, *metrics = sys.argv[1:]
estimates = {}
for path in Path(folder).glob("*.reference.parquet"):
    name = path.name.split(".")[0]
    estimator = nannyml.CBPE(
        y_pred_proba="score",
        y_pred="prediction",
        y_true="outcome",
        problem_type="classification_binary",
        metrics=metrics,
        chunk_size=int(window),
    ).fit(pd.read_parquet(path))
    result = estimator.estimate(pd.read_parquet(path.with_name(f"{name}.current.parquet")))
    frame = result.filter(period="analysis").to_df()
    estimates[name] = [frame[metric, "value"].tolist() for metric in metrics]
Path(folder, "estimates.json").write_text(json.dumps(estimates))
