import asyncio
import inspect
import time

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from robust_collectors import LoggedModel, wrap

X = pd.DataFrame({"age": [20, 30, 60, 70], "spend": [1.0, 2.0, 1.5, 0.5]})
MODEL = LogisticRegression().fit(X, ["stay", "stay", "leave", "leave"])


def test_a_function_is_logged_with_the_inputs_as_they_came(log):
    def predict(row, threshold=0.5):
        """Scales in place."""
        row["vector"] *= 0
        time.sleep(0.01)
        return {"prediction": "leave", "score": threshold, "explanation": "private"}

    logged = wrap(predict, log)
    assert logged({"vector": np.ones(2)}, threshold=0.7, log_as={"id": 7})["score"] == 0.7
    assert (logged.__doc__, inspect.signature(logged)) == (predict.__doc__, inspect.signature(predict))
    [record] = log.records()
    assert record.pop("latency") >= 0.01 and record.pop("timestamp")
    assert record == {"id": 7, "features": {"vector": [1, 1]}, "prediction": "leave", "score": 0.7}


def test_a_failure_is_raised_as_it_was_and_logged_without_its_message(log):
    with pytest.raises(ValueError, match="Ann"):
        wrap(float, log)("Ann")
    with pytest.raises(StopIteration):
        wrap(next, log)(iter(()))
    assert [record["error"] for record in log.records()] == ["ValueError", "StopIteration"]


def test_an_async_function_and_its_timeout(log):
    async def predict(row):
        await asyncio.sleep(row["wait"])
        return 3.5

    logged = wrap(predict, log)
    assert asyncio.run(logged({"wait": 0})) == 3.5
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(logged({"wait": 60}), 0.01))
    assert [(r.get("prediction"), r.get("error")) for r in log.records()] == [
        (3.5, None),
        (None, "CancelledError"),
    ]


def test_a_broken_reader_does_not_break_the_model(log, swallowed):
    assert wrap(len, log, read=lambda result: result["label"])({"age": 41}) == 1
    assert log.dropped == {"unreadable": 1}


def test_a_model_logs_predict_with_its_scores(log):
    model = LoggedModel(MODEL, log, scores=True)
    assert list(model.predict(X, log_as={"id": list("abcd")})) == list(MODEL.predict(X))
    assert model.predict_proba(X).shape == (4, 2) and list(model.classes_) == ["leave", "stay"]
    records = log.records()
    assert [record["id"] for record in records] == list("abcd")
    assert [record["features"] for record in records] == X.to_dict("records")
    assert [record["prediction"] for record in records] == list(MODEL.predict(X))
    assert [record["scores"]["leave"] for record in records] == list(MODEL.predict_proba(X)[:, 0])


def test_a_model_logs_predict_proba_and_a_failure_for_each_row(log):
    model = LoggedModel(MODEL, log, method="predict_proba")
    probabilities = model.predict_proba(X)
    with pytest.raises(ValueError, match="feature names"):
        model.predict_proba(X[["age"]])
    records = log.records()
    assert [list(record["scores"].values()) for record in records[:4]] == probabilities.tolist()
    assert [record["error"] for record in records[4:]] == ["ValueError"] * 4
