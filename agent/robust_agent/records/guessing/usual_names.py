"""Finds a sample's record fields under the names that people usually give them."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from robust_agent.records.objects import holds_objects
from robust_agent.tasks.shapes import is_prose
from robust_agent.values.cells import as_text, is_empty, is_list, sample
from robust_agent.values.columns import CLASS_SCORE, INPUT, RECORD_FIELDS
from robust_agent.values.numbers import read_numbers
from robust_agent.values.spelling import fold

_USUAL = {
    "id": "request_id prediction_id inference_id event_id transaction_id record_id row_id sample_id uuid",
    "timestamp": "ts event_time event_timestamp prediction_time prediction_timestamp predicted_at "
    "created_at datetime date_time time date",
    "prediction": "y_pred pred predicted predictions preds y_hat yhat predicted_label predicted_class "
    "pred_label pred_class prediction_label predicted_value forecast output",
    "score": "y_pred_proba y_proba y_prob y_score proba probability prob pred_proba pred_prob predict_proba "
    "predicted_probability prediction_score logit",
    "scores": "probabilities probas probs logits",
    "outcome": "y_true ground_truth true_label actual_label actual actuals truth label labels target y",
    "version": "model_version",
    "unit": "user_id customer_id patient_id device_id account_id",
    "latency": "latency_seconds latency_s",
}
_OPEN_ENDED = {
    "prediction": "ranking ranked ranked_items recommendations recommended recommended_items retrieved "
    "results shown completion generated_text generation response answer reply detections boxes",
    "outcome": "relevant relevant_items relevance qrels grades clicked clicked_items clicks purchased",
}
"""Only beside lists or prose: a classifier's log may have a `response` or `clicks` of another meaning."""
_ANSWERS = "output outputs prediction predictions response result pred answer model_output"
_WITHIN_ANSWERS = {
    "prediction": "prediction label class predicted_label predicted_class class_name category labels value",
    "score": "score probability confidence proba prob",
    "scores": "scores probabilities probs",
}
_SCORE_PREFIXES = ("score", "y_pred_proba", "probability", "proba", "prob", "p", "logit")
_NESTED_SCORE = re.compile(r"((?:[^.]+\.)?(?:scores|probabilities|probs))\.(.+)")


def find_columns(columns: Sequence[pl.Series]) -> dict[str, pl.Series]:
    """Each record field's column."""
    by_name = {fold(column.name): column for column in reversed(columns)}
    by_name |= {column.name: column for column in columns if column.name in RECORD_FIELDS}
    found = {field: by_name[field] for field in RECORD_FIELDS if field in by_name}
    for field, keys in _WITHIN_ANSWERS.items():
        paths = (f"{root}.{key}" for root in _ANSWERS.split() for key in keys.split())
        path = next((path for path in paths if path in by_name), None)
        if path and (field not in found or holds_objects(found[field])):
            found[field] = by_name[path]
    for field, names in _USUAL.items():
        usual = (by_name[name] for name in names.split() if name in by_name and _suits(field, by_name[name]))
        if field not in found and (column := next(usual, None)) is not None:
            found[field] = column
    if not {"prediction", "score", "scores"} & found.keys():
        _find_open_ended(by_name, found, "prediction")
    if "outcome" not in found and "prediction" in found and _are_lists(found["prediction"]):
        _find_open_ended(by_name, found, "outcome")
    if "scores" in found and holds_objects(found["scores"]):
        del found["scores"]  # its entries are a group
    return {field: column for field, column in found.items() if not is_empty(column)}


def _find_open_ended(by_name: dict[str, pl.Series], found: dict[str, pl.Series], field: str) -> None:
    for column in (by_name[name] for name in _OPEN_ENDED[field].split() if name in by_name):
        if field == "outcome" or _are_lists(column) or is_prose(column):
            found[field] = column
            return


def _are_lists(column: pl.Series) -> bool:
    return (
        not is_empty(column)
        and as_text(sample(column, 100)).str.contains(r"^\[|^[^ ]*[,;|][^ ]|^[^ ]*[0-9] [^ ]*[0-9]").any()
    )


def _suits(field: str, column: pl.Series) -> bool:
    if field == "id":
        return column.drop_nulls().n_unique() == column.count()
    if field == "timestamp" and not column.dtype.is_temporal():
        # A `time` of 12.5 or 08:30 is an input, and one of 1800000000 is not.
        clock = column.dtype == pl.String and not column.str.contains(r"[0-9]{4}|[0-9][/-][0-9]").any()
        return not (clock or is_list(column) or (np.abs(read_numbers(column).values) < 1e7).any())
    return field != "timestamp" or isinstance(column.dtype, pl.Date | pl.Datetime)


def score_groups(columns: Sequence[pl.Series]) -> list[dict[str, pl.Series]]:
    """Columns that share a prefix such as `score_`, by what follows it; the likeliest group first."""
    groups: dict[str, dict[str, pl.Series]] = {prefix: {} for prefix in (CLASS_SCORE, *_SCORE_PREFIXES)}
    for column in columns:
        name = column.name.strip()
        if name.startswith(CLASS_SCORE):
            groups[CLASS_SCORE][name.removeprefix(CLASS_SCORE)] = column
        elif not name.startswith(INPUT):
            for prefix in _SCORE_PREFIXES:
                if name.lower().startswith((f"{prefix}_", f"{prefix} ")):
                    groups[prefix][name[len(prefix) + 1 :]] = column
            if nested := _NESTED_SCORE.fullmatch(name):
                groups.setdefault(nested[1], {})[nested[2]] = column
    return [group for group in groups.values() if group]
