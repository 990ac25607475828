import json

import pandas as pd
import polars as pl
import pytest
from msgspec.structs import replace

from robust_agent.config.schema import Bounds, Features
from robust_agent.records.clean import clean_outcomes, clean_predictions
from robust_agent.records.collected import decode_batch
from robust_agent.records.features import infer_features
from robust_agent.records.frames import from_pandas, from_records
from robust_agent.records.guessing.guess import guess_model
from robust_agent.records.observe import to_rows
from robust_agent.records.observe_inputs import segment_values
from robust_collectors.values import encode
from tests.records.helpers import BINARY, REGRESSION, clean, decoded, inputs

AGES = [20.5 + row for row in range(60)]
CITIES = ["Lyon", "Oslo", None] * 20
OBJECTS = [
    {"age": age, "home": {"city": city}, "e": [age, 1.0]} for age, city in zip(AGES, CITIES, strict=True)
]
FEATURES = Features(("input.age",), ("input.home.city",), ("input.e",))
SENT = [{"prediction": 1, "features": {"input": its}} for its in OBJECTS]
ROUTES = {
    "records": from_records([{"prediction": 1, "input": its} for its in OBJECTS])[0],
    "collector": decode_batch(encode({"collector": "c", "dropped": {}, "records": SENT})).frame,
    "struct": pl.DataFrame({"prediction": 1, "input": OBJECTS}),
    "pandas": from_pandas(pd.DataFrame({"prediction": 1, "input": OBJECTS})),
    "json cells": pl.DataFrame({"prediction": 1, "input": list(map(json.dumps, OBJECTS))}),
    "printed dicts": pl.DataFrame({"prediction": 1, "input": list(map(repr, OBJECTS))}),
}


@pytest.mark.parametrize("listed", [FEATURES, None], ids=["listed", "listed later"])
@pytest.mark.parametrize("route", ROUTES)
def test_entries_are_inputs(route, listed):
    rows = clean_predictions(ROUTES[route], replace(REGRESSION, features=listed), now=0).rows
    assert infer_features(rows) == FEATURES
    found = inputs(rows, FEATURES)
    assert found.numeric["input.age"].tolist() == AGES
    assert decoded(found.categorical["input.home.city"]) == CITIES
    assert found.vector["input.e"][:, 0].tolist() == AGES
    assert list(found.unlisted) == ["input"]
    assert segment_values(rows, "Input.Home.City").to_list() == CITIES
    inside = to_rows(rows, replace(REGRESSION, domain={"input.age": Bounds(max=30)})).in_domain
    assert inside.tolist() == [age <= 30 for age in AGES]


def test_a_map_with_ever_new_keys_is_one_column():
    bags = [{"n": row % 7 / 2} | {f"w{row}-{word}": 1 for word in range(300)} for row in range(100)]
    records = [{"prediction": row / 3, "bag": bag} for row, bag in enumerate(bags)]
    guess = guess_model(from_records(records)[0])
    assert guess.model.features == Features(("bag.n",))
    assert "rare or too many: bag." in " ".join(guess.notes)
    rows = clean(records, features=guess.model.features).rows
    assert [name for name in rows.columns if name.startswith("in:")] == ["in:bag.n", "in:bag"]
    assert list(map(json.loads, rows["in:bag"])) == bags


@pytest.mark.parametrize("root", ["output", "prediction"])
@pytest.mark.parametrize("wrap", [lambda answer: answer, lambda answer: [answer]])
def test_a_nested_answer(root, wrap):
    answers = [{"label": "leave" if row > 30 else "stay", "score": row / 60} for row in range(60)]
    frame = from_records([{root: wrap(answer), "x": 0.5} for answer in answers])[0]
    model = guess_model(frame).model
    assert model.features == Features(("x",))
    rows = clean_predictions(frame, model, now=0).rows
    assert rows.select("score", label="prediction").to_dicts() == answers


def test_a_nested_outcome():
    frame = from_records([{"id": 1, "review": {"truth": "leave"}}])[0]
    model = replace(BINARY, columns={"outcome": "review.truth"})
    assert clean_outcomes(frame, model, now=0).rows["outcome"].to_list() == ["leave"]
