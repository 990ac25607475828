"""NannyML's or Evidently's alerts for the files that peers.py writes. Runs in its own environment.

Both keep their default thresholds. Only a loss that is worse than the reference's counts as an alert.
"""

import json
import logging
import sys
import warnings
from pathlib import Path

import pandas as pd


def nannyml_alerts(reference, task, signal, period):
    import nannyml

    chunks = {"timestamp_column_name": "timestamp", "chunk_period": period}
    metric = "mae" if task == "regression" else "accuracy"
    if signal == "loss":
        problem = task if task == "regression" else f"classification_{task}"
        scores = {int(name[6:]): name for name in reference if name.startswith("score_")}
        calculator = nannyml.PerformanceCalculator(
            metrics=[metric],
            y_true="outcome",
            y_pred="prediction",
            y_pred_proba="score" if "score" in reference else scores or None,
            problem_type=problem,
            **chunks,
        )
    else:
        calculator = nannyml.UnivariateDriftCalculator(column_names=[signal], **chunks)
    calculator.fit(reference)

    def alerts(rows):
        calculator.result = None  # or it adds to those of earlier calls
        frame = calculator.calculate(rows).to_df()
        if signal != "loss":
            return frame[signal, "jensen_shannon", "alert"].tolist()
        value = frame[metric, "value"]
        lower, upper = (frame[metric, f"{it}_threshold"].astype(float) for it in ("lower", "upper"))
        return (value > upper if task == "regression" else value < lower).tolist()

    return alerts


def evidently_alerts(reference, task, signal, period):
    import evidently
    from evidently import metrics

    columns = {"target": "outcome"}
    if signal != "loss":
        definition, metric = (
            evidently.DataDefinition(numerical_columns=[signal]),
            metrics.ValueDrift(column=signal),
        )
    elif task == "regression":
        definition = evidently.DataDefinition(
            regression=[evidently.Regression(prediction="prediction", **columns)]
        )
        metric = metrics.MAE()
    else:
        classes = evidently.MulticlassClassification(prediction_labels="prediction", **columns)
        definition, metric = evidently.DataDefinition(classification=[classes]), metrics.Accuracy()

    def data(rows):
        return evidently.Dataset.from_pandas(rows.drop(columns="timestamp"), data_definition=definition)

    def loss(rows):
        errors = rows["outcome"] - rows["prediction"]
        return (errors.abs() if task == "regression" else errors != 0).mean()

    def alerts(rows):
        earlier = data(reference)
        for _, chunk in rows.groupby(rows["timestamp"].dt.to_period(period)):
            tests = evidently.Report([metric], include_tests=True).run(data(chunk), earlier).dict()["tests"]
            yield tests[0]["status"] == "FAIL" and (signal != "loss" or bool(loss(chunk) > loss(reference)))

    return alerts


def main(peer, period, folder):
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    found = {}
    for case in Path(folder).glob("*/"):
        plan = json.loads((case / "plan.json").read_text())
        reference = pd.read_parquet(case / "reference.parquet")
        alerts = globals()[f"{peer}_alerts"](reference, plan["task"], plan["signal"], period)
        for path in case.glob("rows *.parquet"):
            rows, chunks = pd.read_parquet(path), []
            ends = rows.groupby(rows["timestamp"].dt.to_period(period))["timestamp"].max()
            for end, alert in zip(ends, alerts(rows), strict=True):
                chunks.append((end.value // 1000, bool(alert)))
                if alert and path.stem != "rows untouched":
                    break
            found[f"{case.name}/{path.stem}"] = chunks
    Path(folder, "alerts.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
