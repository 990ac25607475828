import dataclasses
import enum
import hashlib
import hmac
import sqlite3
from collections import OrderedDict, UserList, deque, namedtuple
from contextlib import closing
from decimal import Decimal
from types import MappingProxyType, SimpleNamespace
from typing import Any

import attrs
import msgspec
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from robust_collectors import Collector, hash_input, wrap
from robust_collectors.testing import Capture
from tests.support.servers import eventually

SECRET, AGE = "Ann Secret", 4141
Person = namedtuple("Person", "name age")
Box = namedtuple("Box", "shape content")


@dataclasses.dataclass
class Data:
    name: Any
    age: Any


@attrs.define
class Attrs:
    name: Any
    age: Any


class Listed(msgspec.Struct, array_like=True):
    name: Any
    age: Any


class Renamed(msgspec.Struct, rename={"name": "n"}):
    name: Any
    age: Any


class Model(pydantic.BaseModel):
    name: Any
    age: Any


class Aliased(pydantic.BaseModel):
    who: Any = pydantic.Field(alias="name")
    age: Any


def objects(*values):
    array = np.empty(len(values), object)
    for place, value in enumerate(values):
        array[place] = value
    return array


def sqlite_row():
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        return database.execute("SELECT ? AS name, ? AS age", (SECRET, AGE)).fetchone()


ROW = {"name": SECRET, "age": AGE}
STRUCTURED = np.array([(SECRET, AGE)] * 2, [("name", "U20"), ("age", int)])
TABLES = [
    pd.DataFrame([ROW] * 2),
    pl.DataFrame([ROW] * 2),
    pa.Table.from_pylist([ROW] * 2),
    pa.RecordBatch.from_pylist([ROW] * 2),
    pa.array([ROW] * 2),
    pl.Series([ROW] * 2),
    STRUCTURED,
    STRUCTURED.view(np.recarray),
    np.array([((SECRET, AGE),)] * 2, [("inner", STRUCTURED.dtype)]),
    pd.DataFrame([[SECRET, AGE]] * 2, columns=pd.MultiIndex.from_tuples([("a", "name"), ("a", "age")])),
    {"name": [SECRET] * 2, "age": [AGE] * 2},
    [Person(**ROW)] * 2,
]
PEOPLE = [
    *(kind(**ROW) for kind in (dict, Person, Data, Attrs, Listed, Renamed, Model, Aliased, SimpleNamespace)),
    MappingProxyType(ROW),
    pd.Series(ROW),
    pa.scalar(ROW),
    STRUCTURED[0],
    sqlite_row(),
    {" NAME": SECRET, "age": AGE},
    {b"name": SECRET, "age": AGE},
    {enum.Enum("Key", {"NAME": "name"}).NAME: SECRET, 7: AGE},
    {"person.name": SECRET, "person.age": AGE},
    *(table[:1] for table in TABLES[:4]),
    STRUCTURED[:1],
]
ONLY_NESTED = [
    *TABLES,
    {Person(**ROW)},
    {Person(**ROW): 1},
    enum.Enum("Known", {"ANN": Person(**ROW)}).ANN,
    msgspec.Raw(msgspec.msgpack.encode(ROW)),
    pa.array([[("name", SECRET), ("age", str(AGE))]], pa.map_(pa.string(), pa.string())),
    pydantic.RootModel[list[Person]]([Person(**ROW)]),
    pydantic.RootModel[dict[str, Any]]({"inner": Person(**ROW)}),
    Model(name=SECRET, age={Person(**ROW): deque([Person(**ROW)])}),
    [pd.Series([SECRET], name="name", index=[5]), pl.Series("name", [SECRET]), AGE],
    [objects(namedtuple("One", "name")(SECRET)), AGE],
]
AROUND = [
    lambda value: [value, 1],
    lambda value: (value,),
    lambda value: {3: value},
    lambda value: OrderedDict(inner=value),
    lambda value: Box("round", value),
    lambda value: deque([value]),
    lambda value: UserList([value]),
    lambda value: objects(value),
    lambda value: pd.DataFrame({"cell": objects(value)}),
    *(lambda value, kind=kind: kind(name=SECRET, age=value) for kind in (Data, Attrs, Listed, Model)),
]


def digest(text):
    return "h" + hmac.new(b"k", text.encode(), hashlib.sha256).hexdigest()[:24]


def sent(call, **options):
    with Capture(**options) as log:
        call(log)
        return log.records() + log.records("outcomes")


def assert_private(call):
    left_out = sent(call, leave_out="Name")
    assert left_out and all(SECRET not in str(each) and str(AGE) in str(each) for each in left_out)
    assert SECRET not in str(sent(call, hashed=["name"], hash_key="k"))


@pytest.mark.parametrize("person", PEOPLE, ids=lambda value: type(value).__name__)
def test_a_row_of_any_type(person):
    def call(log):
        log.prediction(person, 1)
        log.prediction({"customer": person}, 1)
        log.prediction(None, 1, customer=person)
        log.prediction({"customer": person, "page": "x" * 2_000_000, "wide": 10**30}, 1)
        log.predictions([person, person], 1)
        wrap(lambda row: row, log)(person)
        log.outcome(1, person)

    assert_private(call)
    assert digest(SECRET) in str(sent(lambda log: log.prediction(person), hashed="name", hash_key="k"))


@pytest.mark.parametrize("table", TABLES, ids=lambda value: type(value).__name__)
def test_a_batch_of_any_type(table):
    def call(log):
        log.predictions(table, 1)
        log.predictions({"customer": table}, 1)
        log.predictions(None, 1, customer=table)

    assert_private(call)


def test_values_that_are_no_row():
    assert_private(lambda log: [log.prediction({"customer": value}, 1) for value in ONLY_NESTED])
    assert_private(lambda log: log.predictions(None, [0, 1], customer=Person(**ROW)))


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.sampled_from(PEOPLE + ONLY_NESTED), st.lists(st.sampled_from(AROUND), min_size=1, max_size=4))
def test_no_nesting_lets_a_private_value_through(value, layers):
    for layer in layers:
        value = layer(value)
    assert SECRET not in str(sent(lambda log: log.prediction({"customer": value}), leave_out=["name"]))


@pytest.mark.parametrize("names", [["customer.name"], "Customer.Name", "email, features.customer.name"])
def test_a_dotted_name_covers_that_field_alone(names):
    row = {"customer": [Person(**ROW)], "customer.name": SECRET, "shop": {"name": "Bo's"}, "name": "order"}
    [record] = sent(lambda log: log.prediction(row), leave_out=names)
    assert record["features"] == {"customer": [{"age": AGE}], "shop": {"name": "Bo's"}, "name": "order"}


def test_what_is_not_private_is_sent_as_it_would_be_without_privacy():
    row = {"place": Box(1.5, 2.5), "frame": pl.DataFrame({"a": [1], "b": [2]}), "price": Decimal("1.10")}
    [record] = sent(lambda log: log.prediction(row), leave_out="name")
    assert record["features"] == {"place": [1.5, 2.5], "frame": [1, 2], "price": "1.10"}


def test_odd_names_and_a_loop():
    row = {0: SECRET, "age": AGE, "name": SECRET}
    row["self"] = row
    [record] = sent(lambda log: log.prediction(row, score_risk=SECRET), leave_out=[0, "name", "score_risk"])
    assert record["features"] == {"age": AGE, "self": "<dict>"} and "scores" not in record


@pytest.mark.parametrize(
    ("text", "values"),
    [
        (
            "17",
            [17, 17.0, "17", np.int16(17), np.float32(17), np.str_("17"), Decimal("17.00"), pa.scalar(17)],
        ),
        ("0.1", [0.1, "0.1", np.float32(0.1), np.float32(0.1).item(), Decimal("0.1")]),
        ("48.85661234", [48.85661234]),
        ("1" + "0" * 30, [10**30]),
        (None, [None, float("nan"), np.float32("nan"), pd.NA, pd.NaT, Decimal("NaN")]),
    ],
)
def test_a_value_has_one_hash_in_serving_and_in_the_reference(text, values):
    records = sent(lambda log: log.predictions({"zip": values}), hashed="zip", hash_key="k")
    hashes = [record["features"]["zip"] for record in records] + [hash_input(value, "k") for value in values]
    assert set(hashes) == {text and digest(text)}


def test_a_warning_quotes_no_input(log, swallowed, caplog):
    wrap(lambda row: row["name"], log, read=float)(ROW)
    assert (
        log.records() == []
        and eventually(lambda: "ValueError at " in caplog.text)
        and SECRET not in caplog.text
    )


def test_a_warning_quotes_no_token(up, collector, caplog):
    up.answer = lambda *_: (401, {}, b"bad header: " + up.requests[-1][1]["Authorization"].encode())
    log = collector(token="t0ken", hashed="zip", hash_key="k3y")
    log.prediction({}, 1)
    log.settle(30)
    while "401" not in caplog.text:
        log.flush(0.01)
    assert not any(secret in caplog.text + repr(vars(log)) for secret in ("t0ken", "k3y"))


@pytest.mark.parametrize(
    "url", ["http://me:w0rd", "http://me:w0rd/x@127.0.0.1", "http://me:1/w0rd@127.0.0.1"]
)
def test_an_error_quotes_no_password(url):
    with pytest.raises(ValueError, match="token given apart") as raised:
        Collector("churn", url=url)
    assert "w0rd" not in str(raised.value) and raised.value.__context__ is None


@pytest.mark.parametrize(
    "shape",
    [
        lambda frame: {"dataframe_split": {"columns": frame.columns, "data": frame.to_numpy().tolist()}},
        lambda frame: {"columns": tuple(frame.columns), "data": frame.to_numpy()},
        lambda frame: {
            "data": {"names": list(frame), "tensor": {"values": frame.to_numpy().ravel().tolist()}}
        },
        lambda frame: {"input_data": [{"fields": list(frame), "values": frame.to_numpy().tolist()}]},
        lambda frame: {"pairs": [{"key": name, "value": frame[name][0]} for name in frame]},
        lambda frame: {"customer": frame.T},
        lambda frame: {"customer": frame.iloc[0].to_frame()},
    ],
)
def test_a_private_name_that_stands_apart_from_its_values(shape):
    with Capture(leave_out=["surname"]) as log:
        log.prediction(shape(pd.DataFrame({"surname": ["Zq7", "Zq7"], "age": [41, 52]})), 1)
        sent = str(log.records()[0]["features"])
    assert "Zq7" not in sent and "41" in sent
