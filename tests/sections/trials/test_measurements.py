import json

import polars as pl

from robust_agent.pipeline.intake import bodies
from robust_agent.sections.trials import hooks
from robust_agent.store import rejects
from robust_agent.store.measurements import standing
from tests.support.measurements import post_measurements


def post(field, data, content_type=bodies.JSON):
    data = data if isinstance(data, bytes) else json.dumps(data).encode()
    return post_measurements(field.agent, data, content_type)


def ratings(field):
    with field.agent.database.session() as session:
        return dict(standing(session, "churn", "rating", pl.Series(["17", "007"])).rows())


def test_the_latest_value_stands_and_a_resend_undoes_nothing(open_field, database):
    field, first = open_field(database=database), b"id,name,value\n17,rating,0.1\n007,rating,2\n17,wait,9\n"
    assert post(field, first, "text/csv").accepted == 3
    assert post(field, {"id": 17, "name": "rating", "value": 5}).accepted == 1
    assert post(field, {"id": 17, "name": "rating", "value": 1, "timestamp": "2020-01-01"}).accepted == 1
    assert post(field, first, "text/csv").duplicates == 3
    assert ratings(field) == {"17": 5, "007": 2}
    with field.on(0) as work, work.session.transaction():
        hooks.forget(work, ["17"], [], [])
    assert ratings(field) == {"007": 2}


def test_bad_records_are_set_aside_with_their_reason(field):
    good = {"id": 17, "name": "rating", "value": 4}
    spoiled = [
        {"value": "high"},
        {"value": None},
        {"value": 1e300},
        {"id": None},
        {"name": " "},
        {"timestamp": "?!"},
    ]
    receipt = post(field, [*(good | change for change in spoiled), 3, good])
    causes = ["not a number", "no value", "beyond", "no id", "no name", "timestamp", "object"]
    assert [reject.row for reject in receipt.rejected] == list(range(7))
    assert all(cause in reject.reason for cause, reject in zip(causes, receipt.rejected, strict=True))
    assert (receipt.accepted, ratings(field)) == (1, {"17": 4})
    assert post(field, [{}, {"id": 1}]).accepted == 0
    with field.agent.database.session() as session:
        assert rejects.count_rejected(session, "churn", 0) == 9
