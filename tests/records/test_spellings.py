"""The same values, by every type and route, must be observed alike."""

import enum
import io
import json
import uuid
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from itertools import chain, product

import msgspec
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from msgspec.structs import replace
from numpy.testing import assert_array_equal

from robust_agent.config.schema import Bounds, Features
from robust_agent.readers.files.bodies import read_body
from robust_agent.readers.files.reader import sources
from robust_agent.records.clean import clean_predictions
from robust_agent.records.collected import decode_batch
from robust_agent.records.features import infer_features
from robust_agent.records.frames import concat, from_pandas
from robust_agent.records.observe import to_observations, to_rows
from robust_agent.records.observe_inputs import segment_values, value_names
from robust_agent.records.spellings import Spellings
from robust_collectors.values import encode
from tests.records.helpers import BINARY, REGRESSION, clean, decoded, inputs

NUMERIC, CATEGORICAL = Features(numeric=("x",)), Features(categorical=("x",))
PRICES = [0.1, 0.7, 4.99, 1 / 3, 19.99]
DAYS = [date(2026, 1, 2), date(2026, 3, 4)]
MOMENTS = [datetime(2026, 1, 2, 8, 30, tzinfo=UTC), datetime(2026, 3, 4, 23, 0, 1, 500, tzinfo=UTC)]
SPANS = [timedelta(minutes=1), timedelta(days=2, seconds=1.1), timedelta(0), timedelta(seconds=-5)]
UUIDS = [uuid.UUID("5f0c3a52-8d1e-4b7a-9c33-0e6f1d2a4b58"), uuid.UUID("a41b7e09-22cd-4f60-b1d5-73c8e9f0a612")]


class Plan(enum.Enum):
    BASIC = "basic"
    PLUS = "plus"


def narrow(values, dtype=np.float32):
    return list(np.array(values, dtype))


def widened(values, dtype=np.float32):
    return np.array(values, dtype).tolist()


# Each kind's lists hold the same values, in the same order.
KINDS = {
    "float32": [PRICES, narrow(PRICES), widened(PRICES), [str(price) for price in narrow(PRICES)]],
    "flags": [[True, False], [1, 0], [1.0, 0.0], ["True", "False"]],
    "whole": [[3, 40], [3.0, 40.0], ["3", " 40 "], [[3], [40]]],
    "durations": [SPANS, [span.total_seconds() for span in SPANS], [str(pd.Timedelta(s)) for s in SPANS]],
    "clock": [[time(8, 30), time(23, 0, 1)], ["08:30:00", "23:00:01.000"]],
    "minutes": [[time(9, 30), time(14, 0)], ["09:30", "14:00"]],
    "psql": [[True, False], ["t", "f"], [1, 0]],
    "thirds": [[1 / 3, 2 / 3], [0.333333, 0.666667], [0.3333333333, 0.6666666667]],
    "decimal": [[Decimal("1.10"), Decimal("2.00")], [1.1, 2.0]],
    "float16": [[0.1, 0.7, 4.99], widened([0.1, 0.7, 4.99], np.float16)],
    "large": [[38_041_431, 8_175_133, 601_723], widened([38_041_431, 8_175_133, 601_723])],
    "days": [DAYS, [datetime(d.year, d.month, d.day) for d in DAYS], ["2026-01-02T00:00:00Z", "2026-03-04"]],
    "zones": [MOMENTS, [moment.astimezone(timezone(timedelta(hours=2))) for moment in MOMENTS]],
    "words": [["basic", "plus"], list(Plan), [b"basic", b"plus"], [" basic", "plus "], [["basic"], ["plus"]]],
    "uuid": [UUIDS, [its.hex.upper() for its in UUIDS], [its.bytes for its in UUIDS]],
    "unicode": [["caf\u00e9", "tea"], ["cafe\u0301", "tea"]],
    "missing": [[None, 2], [float("nan"), 2], ["", "2"], ["nan", "2"]],
}
NUMBERS = ["float32", "float16", "large", "flags", "whole", "durations", "clock", "decimal", "missing"]
NUMBERS += ["minutes", "psql", "thirds"]
CATEGORIES = [kind for kind in KINDS if kind != "large"]


def pandas_frame(values):
    return pd.DataFrame({"prediction": 1.5, "x": pd.Series(values)})


def body(data):
    return next(read_body(data, "application/octet-stream")).frame


def by_collector(values):
    records = [{"features": {"x": value}, "prediction": 1.5} for value in values]
    return decode_batch(encode({"collector": "c", "dropped": {}, "records": records})).frame


def by_json(values):
    plain = msgspec.msgpack.decode(encode(values))
    return body("\n".join(json.dumps({"prediction": 1.5, "X": x}, default=str) for x in plain).encode())


def by_parquet(values):
    pandas_frame(values).to_parquet(file := io.BytesIO())
    return body(file.getvalue())


def routes(values):
    """Those that can carry the values."""
    yield by_collector(values)
    yield from_pandas(pandas_frame(values))
    if not isinstance(values[0], enum.Enum):
        yield by_parquet(values)
    if not isinstance(values[0], bytes):
        yield by_json(values)
    if not isinstance(values[0], bytes | enum.Enum):
        yield body(pandas_frame(values).to_csv(index=False).encode())


def cleaned(frame, features):
    rows = clean_predictions(frame, replace(REGRESSION, features=features), now=0).rows
    assert rows.height == frame.height
    return rows


def beside(reference, rows, features, model=REGRESSION):
    """Both sides' observations, as drift sees them."""
    before, after = (to_observations(its, model, features, {}) for its in (reference, rows))
    return before, Spellings.of(before, reference).applied(after, rows)


def pairs(kind, features):
    """Every spelling by every route, as the reference and as the served rows of the plainest ones."""
    every = [[cleaned(frame, features) for frame in routes(values * 3)] for values in KINDS[kind]]
    for one, other in product([by_route[2] for by_route in every[:2]], chain.from_iterable(every)):
        if kind == "decimal" and one.schema.dtypes()[-2] == other.schema.dtypes()[-2] == pl.String:
            continue  # as text, 1.10 and 1.1 are two versions
        yield beside(one, other, features)
        yield beside(other, one, features)


@pytest.mark.parametrize("kind", NUMBERS)
def test_one_number(kind):
    for before, after in pairs(kind, NUMERIC):
        assert_array_equal(after.inputs.numeric["x"], before.inputs.numeric["x"])
        assert not after.inputs.wrong_type


@pytest.mark.parametrize("kind", CATEGORIES)
def test_one_category(kind):
    for before, after in pairs(kind, CATEGORICAL):
        assert decoded(after.inputs.categorical["x"]) == decoded(before.inputs.categorical["x"])
        assert not after.inputs.wrong_type


@pytest.mark.parametrize("kind", ["flags", "whole", "days", "clock"])
def test_a_workbook_spells_them_alike_too(tmp_path, kind):
    values = KINDS[kind][0] * 3
    pandas_frame(values).pipe(pl.from_pandas).write_excel(tmp_path / "a.xlsx")
    sheet = cleaned(next(sources([tmp_path / "a.xlsx"])[0].chunks()).frame, CATEGORICAL)
    before, after = beside(cleaned(by_collector(values), CATEGORICAL), sheet, CATEGORICAL)
    assert decoded(after.inputs.categorical["x"]) == decoded(before.inputs.categorical["x"])


@pytest.mark.parametrize(
    ("known", "served"),
    [
        ([16_777_216], [16_777_217]),
        ([16_777_217], [16_777_216]),
        ([1_800_000_000, 1_800_000_060], [1_800_000_001, 1_800_000_064]),
        ([48.856_613, 48.856_614], [48.856_613_5, 48.856_615]),
        ([0.5], [0.500_001, 0.5001]),
    ],
)
def test_fine_steps_are_not_blurred(known, served):
    reference, rows = (clean({"prediction": 1, "x": values * 5}).rows for values in (known, served))
    assert beside(reference, rows, NUMERIC)[1].inputs.numeric["x"].tolist() == served * 5
    assert not {*decoded(beside(reference, rows, CATEGORICAL)[1].inputs.categorical["x"])} & {
        *map(str, known)
    }


def test_versions_and_codes_stay_apart():
    texts = (["1.1", "01", "north"], ["1.10", "1", "North"])
    reference, rows = (clean({"prediction": 1, "x": its}, features=CATEGORICAL).rows for its in texts)
    assert decoded(beside(reference, rows, CATEGORICAL)[1].inputs.categorical["x"]) == texts[1]


def test_letters_are_flags_only_among_flags():
    reference, rows = (clean({"prediction": 1, "x": its}).rows for its in (["0", "1"], ["f", "m"]))
    assert decoded(beside(reference, rows, CATEGORICAL)[1].inputs.categorical["x"]) == ["f", "m"]


@pytest.mark.parametrize("classes", [("false", "true"), ("0", "1"), ("No", "Yes")])
def test_psql_s_flags_are_classes(classes):
    rows = clean(
        {"prediction": ["t", "f"], "outcome": ["f", "t"]}, BINARY, classes=classes, positive=classes[1]
    ).rows
    assert rows.select("prediction", "outcome").rows() == [classes[::-1], classes]


def test_a_long_integer_keeps_its_spelling_beside_a_float():
    values = [10**15, 0.5]
    apart = concat([by_collector([value]) for value in values])
    for frame in (by_collector(values), by_json(values), apart):
        found = inputs(cleaned(frame, CATEGORICAL), CATEGORICAL).categorical["x"]
        assert decoded(found) == ["1000000000000000", "0.5"]


def test_answers_and_scores_in_float32():
    levels = [0.1, 0.7, 1 / 3] * 3
    reference, rows = (clean({"prediction": its}).rows for its in (narrow(levels), levels))
    before, after = beside(reference, rows, Features())
    assert_array_equal(after.rows.predicted, before.rows.predicted)
    reference, rows = (clean({"score": its}, BINARY, threshold=0.7).rows for its in (levels, narrow(levels)))
    assert beside(reference, rows, Features(), BINARY)[1].rows.scores.tolist() == levels
    assert rows["prediction"].to_list() == ["stay", "leave", "stay"] * 3


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_bound_holds_its_own_rounding(dtype):
    rows = clean({"prediction": 1, "X ": [*widened([0.1, 0.7], dtype), 0.09, 0.71]}).rows
    for allowed in (Bounds(0.1, 0.7), ("0.1", "0.7")):
        inside = to_rows(rows, replace(REGRESSION, domain={"x": allowed})).in_domain
        assert inside.tolist() == [True, True, False, False]


def test_a_segment_takes_the_known_spelling():
    rows = clean({"prediction": 1, "Member": [1, 0, 2]}).rows
    assert segment_values(rows, "member", ["false", "true"]).to_list() == ["true", "false", "2"]


def test_a_float32_segment_is_named_as_it_prints_unless_it_has_a_name():
    rows, stored = clean({"prediction": 1, "t": narrow([0.7, 100.25])}).rows, "0.699999988079071"
    assert segment_values(rows, "t").to_list() == ["0.7", "100.25"]
    assert segment_values(rows, "t", [stored]).to_list() == [stored, "100.25"]
    assert value_names(rows, "t") == {"0.7", stored, "100.25"}


def test_durations_are_watched_as_seconds():
    spans = [timedelta(seconds=row * 61.5) for row in range(-30, 70)]
    for frame in routes(spans):
        rows = cleaned(frame, None)
        assert [name.lower() for name in infer_features(rows).numeric] == ["x"]
        assert inputs(rows, NUMERIC).numeric["x"].tolist() == [span.total_seconds() for span in spans]


def test_a_workbook_s_durations(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column("A1", ["prediction", 1, 1])
        sheet.write_column(
            "B1", ["x", 60 / 86_400, 90_000 / 86_400], book.add_format({"num_format": "[h]:mm:ss"})
        )
    rows = cleaned(next(sources([tmp_path / "a.xlsx"])[0].chunks()).frame, None)
    assert inputs(rows, NUMERIC).numeric["x"].tolist() == [60, 90_000]


def test_a_vector_as_list_array_or_text():
    vectors = [[0.1, 2.0], [0.7, -3.0]]
    for values in (vectors, [np.array(its, np.float32) for its in vectors], list(map(json.dumps, vectors))):
        for frame in routes(values):
            found = inputs(cleaned(frame, None), Features(vector=("x",))).vector["x"]
            assert_array_equal(found, np.array(vectors, np.float32))
