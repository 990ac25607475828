import re
import unicodedata

import numpy as np
import polars as pl
import pytest

from robust_agent.core.errors import ConfigError
from robust_agent.features.faults import Whole
from robust_agent.features.text_faults import TEXT_FAULTS
from tests.support.messages import messages

TEXTS = [re.sub(r" \d+", "", text) for text in messages(300, 0, new=0.5)]


def is_travel(texts):
    return ["leave" if re.search("flight|passport|luggage", text) else "stay" for text in texts]


def struck(name, severity, texts=TEXTS):
    column = pl.Series(texts, dtype=pl.String)
    return TEXT_FAULTS[name].apply(column, Whole(column), severity, np.random.default_rng(0)).to_list()


def words(texts):
    return np.array(" ".join(texts).split())


@pytest.fixture
def data(tmp_path):
    frame = pl.DataFrame({"memo": TEXTS, "plan": "plus", "outcome": is_travel(TEXTS)})
    frame.write_parquet(tmp_path / "data.parquet")
    return frame


@pytest.mark.parametrize("name", ["typos", "case", "punctuation", "accents", "look_alikes"])
def test_the_severity_is_the_share_of_words_and_a_higher_one_keeps_the_lower_ones_faults(name):
    clean, few, many = words(TEXTS), words(struck(name, 0.1)), words(struck(name, 0.5))
    assert (many != clean).mean() == pytest.approx(0.5, abs=0.05)
    assert (few != clean).mean() == pytest.approx(0.1, abs=0.02)
    assert (few == many)[few != clean].all()


def test_each_does_what_it_says():
    assert struck("case", 1, ["Où est  my\tBox? "]) == ["où EST  MY\tbox? "]
    assert struck("accents", 1, ["déjà x a"]) == ["deja x á"]
    assert unicodedata.name(struck("look_alikes", 1, ["o"])[0]) == "CYRILLIC SMALL LETTER O"
    assert struck("punctuation", 1, ["it's «so»!"]) == ["its so"]
    assert struck("truncation", 0.7, ["0123456789", "a"]) == ["012", "a"]
    assert struck("joined_words", 1, ["a b c"]) == ["abc"]
    assert struck("swapped_words", 1, ["a b", "包裹"]) == ["b a", "裹包"]
    assert sorted(words(struck("swapped_words", 0.5))) == sorted(words(TEXTS))
    assert len(words(struck("dropped_words", 0.25))) == pytest.approx(0.75 * len(words(TEXTS)), rel=0.04)
    assert len(words(struck("dropped_words", 1))) == len(TEXTS)


@pytest.mark.parametrize("name", sorted(TEXT_FAULTS.keys() - {"missing"}))
def test_nothing_stays_nothing(name):
    assert struck(name, 1, [None, ""]) == [None, ""]


def test_a_function_gets_lists_of_texts_and_breaks_only_where_it_should(benchmark, data):
    def model(texts):
        assert type(texts) is list
        return is_travel(texts)

    swept = benchmark({"words": model}, kind="text", batch_size=300).versions["words"].perturbations
    assert swept.keys() == TEXT_FAULTS.keys() - {"missing"}
    changed = {name: [step.changed.value for step in its.steps] for name, its in swept.items()}
    assert changed["swapped_words"] == changed["punctuation"] == [0] * 5
    assert changed["case"] == sorted(changed["case"])
    assert changed["case"][-1] == pytest.approx((data["outcome"] == "leave").mean())


def test_a_tables_text_column_alone_gets_them(benchmark, data):
    def model(frame):
        assert (frame["plan"] == "plus").all()
        return is_travel(frame["memo"])

    steps = (
        benchmark({"words": model}, perturbations=["typos"]).versions["words"].perturbations["typos"].steps
    )
    assert steps[-1].changed.value == pytest.approx(0.25, abs=0.07)


def test_an_array_of_texts(benchmark, tmp_path):
    np.savez(tmp_path / "data.npz", x=TEXTS, y=is_travel(TEXTS))
    found = benchmark({"words": is_travel}, kind="text", data="data.npz", perturbations=[])
    assert found.versions["words"].clean.metrics["accuracy"].value == 1


def test_two_texts_need_a_choice(benchmark, data, tmp_path):
    data.with_columns(reply="memo").write_parquet(tmp_path / "data.parquet")
    with pytest.raises(ConfigError, match=r"one column of text, and it has .memo., .reply.; name one"):
        benchmark({"words": is_travel}, kind="text")
