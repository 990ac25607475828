"""An own metric's value in each row, against polars' own reading of the expression."""

from contextlib import suppress
from datetime import datetime
from itertools import product

import numpy as np
import polars as pl
import pytest
import yaml

from robust_agent.config.load import load_config
from robust_agent.records.clean import clean_predictions
from robust_agent.records.own_columns import own_columns
from robust_agent.values.functions import FUNCTIONS
from tests.support.models import BINARY

LOG = pl.DataFrame(
    {
        "zip": ["01067", "10115", None, "1067", "10115"],
        "home": ["1067", "10115", "80331", "1067", "80331"],
        "name": ["Ann Lee", " bob", "Cy", None, "Cy"],
        "flag": [True, False, True, None, False],
        "n": [3, 4, None, 7, 1],
        "x": [0.5, -1.25, 2.5, None, 9.5],
        "seen": [datetime(2026, month, 2, 7) for month in range(1, 6)],
        "vector": [[1.0, 2.0], [3.0, 5.0], [0.0, 1.0], [2.0, 2.0], [4.0, 1.0]],
    }
)
MEANS = [
    "coalesce(zip, 'x') = '01067'", "coalesce(zip, home) = '01067'", "concat('a', zip) = 'a01067'",
    "CAST(zip AS TEXT) = '10115'", "zip::varchar = '01067'", "(zip) = '01067'", "zip = home",
    "CASE zip WHEN '01067' THEN 1 ELSE 0 END", "CASE WHEN flag THEN zip ELSE home END = '01067'",
    "nullif(zip, '01067') IS NULL", "length(coalesce(zip, home))", "left(zip, 2) = '01'",
    "CAST(n AS TEXT) = '3'", "concat_ws('-', home, n) = '1067-3'", "CAST(zip AS INT)",
    "if(flag, 1, 0)", "if(flag, x, n)", "if(x > 1, n, 0)", "if(NOT flag, 1, 0)", "coalesce(flag, FALSE)",
    "n // 2", "div(n, 2)", "sin(x) * pi()", "atan2(x, n)", "n & 1", "bit_count(n)", "2 BETWEEN x AND n",
    "char_length(replace(name, ' ', ''))", "position('y' IN name)", "trim(BOTH ' ' FROM name) = 'bob'",
    "substring(home FROM 1 FOR n) = '106'", "lpad(home, 5, '0') = zip", "split_part(name, ' ', 1) = 'Ann'",
    "name ~~ 'A%'", "name RLIKE '^C'", "name ^@ 'C'", "TRY_CAST(name AS DOUBLE PRECISION) IS NULL",
    "CAST(x AS DECIMAL(10, 2)) > 1", "month(seen)", "EXTRACT(hour FROM seen)",
    "seen + INTERVAL '30 days' > TIMESTAMP '2026-03-01 00:00:00'", "seen > DATE '2026-03-01'",
    "array_sum(vector)", "vector[2]", "array_length(string_to_array(name, ' '))", "greatest(x, n)",
    "n IN (3, 5, 6, 8, 9, 10, 11, 12, 13, 7)", "3 IN (n, x)", "array_contains(vector, x)",
    "array_sum([1, 2]) * n",
]  # fmt: skip


def values(tmp_path, mean, log, **settings):
    model = BINARY | settings | {"metrics": [{"name": "mine", "mean": mean}]}
    (path := tmp_path / "robust-agent.yaml").write_text(yaml.safe_dump({"models": {"m": model}}))
    model = load_config(path).model("m")
    rows = clean_predictions(log.with_columns(prediction=pl.lit("stay")), model, now=0).rows
    return own_columns(rows, model)[model.own_columns[0].tag]


@pytest.mark.parametrize("mean", MEANS)
def test_a_row_has_the_value_that_polars_gives_whatever_rows_come_with_it(tmp_path, mean):
    expected = LOG.select(pl.sql_expr(mean).cast(pl.Float64)).to_series().to_numpy()
    np.testing.assert_allclose(values(tmp_path, mean, LOG), expected)
    declared = {"categorical": ["zip", "home"], "numeric": ["n", "x"]}
    np.testing.assert_allclose(values(tmp_path, mean, LOG, features=declared), expected)
    alone = [values(tmp_path, mean, row)[0] for row in LOG.iter_slices(1)]
    np.testing.assert_allclose(alone, expected)


def test_a_stray_word_costs_only_its_own_row(tmp_path):
    log = pl.DataFrame({"a": ["9", "10", "oops"], "b": ["10", "9", "3"]})
    assert values(tmp_path, "greatest(a, b)", log).tolist() == [10, 10, 3]


def test_a_number_equals_its_text_however_it_was_stored(tmp_path):
    log = pl.DataFrame({"release": [1.0, 2.0, 2.5]})
    assert values(tmp_path, "release IN ('1.0', '2')", log).tolist() == [1, 1, 0]


ARGUMENTS = [
    "", "n", "n, n", "name", "name, 2", "name, 'y'", "name, 'y', 'z'", "name, 'y', 1", "flag, n, n", "seen",
    "seen, '%Y'", "'day', seen, seen", "n, n, n", "'%d', n", "vector",
    "vector, 1", "vector, x", "vector, ','", "vector, vector", "home, '%Y'", "'2026-01-02', '%Y-%m-%d'",
    "'day', seen", "'07:00:00'", "n AS TEXT", "day FROM seen", "'y' IN name", "[1, 2], [3, 4]",
]  # fmt: skip


def test_every_function_is_one_of_polars_and_looks_at_one_row():
    untried = set(FUNCTIONS)
    for function, arguments in product(FUNCTIONS, ARGUMENTS):
        if function in untried:
            with suppress(pl.exceptions.PolarsError):
                value = pl.sql_expr(f"{function}({arguments})")
                whole = LOG.with_columns(value=value)
                assert whole.equals(pl.concat(row.with_columns(value=value) for row in LOG.iter_slices(1)))
                untried.remove(function)
    assert not untried


@pytest.mark.parametrize("day", ["date(due)", "due::date", "strptime(due, '%Y-%m-%d')"])
def test_a_cell_that_an_expression_fails_on_costs_no_other_row(tmp_path, day):
    months = np.random.default_rng(0).integers(0, 13, 500)
    log = pl.DataFrame({"due": [f"2026-{month:02}-15" if month else "soon" for month in months]})
    found = values(tmp_path, f"extract(month from {day}) + array_length(tags)", log.with_columns(tags=[1, 2]))
    np.testing.assert_array_equal(found, np.where(months, months + 2, np.nan))
