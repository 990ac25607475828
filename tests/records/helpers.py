import polars as pl
from msgspec.structs import replace

from robust_agent.config.schema import Model
from robust_agent.records.clean import clean_predictions
from robust_agent.records.features import vector_widths
from robust_agent.records.frames import from_records
from robust_agent.records.observe import to_observations

NOW = 1_800_000_000_000_000
BINARY = Model(task="binary", classes=("stay", "leave"), positive="leave")
MULTICLASS = Model(task="multiclass", classes=("a", "b", "c"))
MULTILABEL = Model(task="multilabel", classes=("a", "b", "c"))
REGRESSION = Model(task="regression")


def clean(data, model=REGRESSION, **settings):
    """A list of records, or columns by name."""
    frame = from_records(data)[0] if isinstance(data, list) else pl.DataFrame(data)
    return clean_predictions(frame, replace(model, **settings), now=NOW)


def column(field, values, model=REGRESSION, **settings):
    """One field's cleaned values, with a rejected row's reason in its place."""
    answer = 1 if model.task == "regression" else model.classes[0]
    cleaned = clean({"prediction": [answer] * len(values), field: values}, model, **settings)
    results = dict(zip(cleaned.rows["row"], cleaned.rows[field], strict=True))
    results |= {reject.row: reject.reason for reject in (*cleaned.rejects, *cleaned.strays)}
    return [results[row] for row in range(len(values))]


def inputs(rows, features, model=REGRESSION):
    return to_observations(rows, model, features, vector_widths(rows, features)).inputs


def decoded(categories):
    return [None if code < 0 else categories.values[code] for code in categories.codes]
