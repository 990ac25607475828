"""A text's words: how they are found, counted, named and watched."""

import re
from collections import Counter

import numpy as np
import polars as pl
import pytest
from msgspec.structs import replace

from benchmarks.drift.streams import SETTINGS, clock
from benchmarks.drift.texts import CHANGES, TEXTS, draw, seen, watched
from robust_agent.core.packing import copied, pack
from robust_agent.core.times import DAY
from robust_agent.drift.vocabulary.lexicon import fit_lexicon, fit_lexicons
from robust_agent.drift.vocabulary.tallies import MOST_WORDS, merged
from robust_agent.drift.vocabulary.watch import Vocabularies, WordWatcher
from robust_agent.features import FEATURE_TYPES
from robust_agent.features.known_words import fit_known_words
from robust_agent.features.text import Texts
from robust_agent.features.words import bag_of, words_of
from tests.support.messages import messages

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
USUAL = messages(1000, 0)
LEXICON = fit_lexicon(bag_of(pl.Series(USUAL)))


@pytest.mark.parametrize(
    ("text", "words", "script"),
    [
        ("Where's MY order, my order?", "where's my order", "Latin"),
        ("Ｏù’s ﬁne 😀", "où's fine 😀", "Latin"),
        ("где мой заказ ok", "где мой заказ ok", "Cyrillic"),
        ("我的包裹 ok", "我的 的包 包裹 ok", "Han"),
        ("荷物は東京", "荷物 物は は東 東京", "Japanese"),
        ("สวัสดี", "สวั วัส สดี", "Thai"),
        ("नमस्ते दुनिया", "नमस्ते दुनिया", "Devanagari"),
        ("გამარჯობა", "გამარჯობა", "other"),
        ("?!", "", "no letters"),
    ],
)
def test_words_and_scripts(text, words, script):
    column = pl.Series([None, text, "?"])
    rows, found = words_of(column)
    assert (set(found), set(rows) - {1}) == (set(words.split()), set())
    scripts = Texts(column).scripts()
    assert (scripts.codes[0], scripts.values[scripts.codes[1]]) == (-1, script)


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([f"请问我的第{n}号包裹现在在哪里" for n in range(100)], "text"),
        (messages(300, 0) * 5, "text"),
        (messages(10, 0), "text"),
        (messages(10, 0) * 50, None),
        ([f"Ann {a}{b}son" for a in "ABCDEFGHIJ" for b in "aeiouy"], None),
        ([f"Mon Jan {n} 22:19:14 UTC 2027" for n in range(100)], None),
    ],
)
def test_what_is_taken_for_text(values, kind):
    assert FEATURE_TYPES["text"].recognise("x", pl.Series(values)) == kind


def test_tallies_count_rows_however_they_are_cut():
    texts = messages(400, 1, new=0.3)
    marked, odd = LEXICON.mark(bag_of(pl.Series(texts))), np.arange(400) % 2 == 1
    tally = merged([marked[:150].tally(), marked[150:][odd[150:]].tally(), marked[150:][~odd[150:]].tally()])
    assert pack(tally) == pack(marked.tally())
    names = tally.names | LEXICON.usual.tally.names
    counted = {names[key]: count for key, count in zip(tally.keys, tally.counts, strict=True) if key in names}
    assert counted == Counter(word for text in texts for word in set(re.sub(r"\d+", "0", text).split()))


def test_slips_are_told_from_other_unknown_words():
    texts = pl.Series(["my parcel", "my pracel", "my parcl my invoixe zoo", "my zeppelin", "包裹", None])
    unknown, misspelt = fit_known_words(bag_of(pl.Series(USUAL))).strangers(bag_of(texts))
    np.testing.assert_equal([unknown, misspelt], [[0, 1, 3, 1, 1, np.nan], [0, 1, 2, 0, 0, np.nan]])


@pytest.mark.parametrize(
    ("texts", "units", "named"),
    [
        (messages(4, 1), None, False),
        (messages(20, 1), None, True),
        (["it is me"] * 30, None, False),
        (["it is me"] * 50, None, True),
        (messages(200, 1), np.arange(200) % 4, False),
        (["it is me"] * 5, np.arange(5), True),
    ],
)
def test_a_word_is_named_only_once_several_people_have_used_it(texts, units, named):
    bag = bag_of(pl.Series(texts) + " kowalski 4111111111111111", units)
    kept = pack([LEXICON.mark(bag).tally(), bag.discreet()])
    assert (b"kowalski" in kept, b"41111" in kept) == (named, False)


def test_a_summary_is_bounded_and_outlives_no_rare_word():
    words = ["".join(word) for word in np.random.default_rng(0).choice(list("bcdfgxz"), (20_000, 9))]
    texts = pl.Series([f"my order {a} {b}" for a, b in zip(words[::2], words[1::2], strict=True)])
    tally = LEXICON.mark(bag_of(texts)).tally().bounded()
    assert len(tally.keys) == MOST_WORDS
    assert set(LEXICON.without_rare_words(tally).counts) == {10_000}


def run(texts, cuts, references, settings=SETTINGS, times=None):
    """With a restart at each cut."""
    times = clock(0, len(texts)) if times is None else times
    state, found, rows = Vocabularies(), {}, seen(texts, times)
    for part in np.split(np.arange(len(texts)), cuts):
        watcher = WordWatcher(references, settings, copied(state))
        found |= {change.key: change for change in watcher.observe(times[part], rows[part])}
        state = watcher.state
    found |= {change.key: change for change in watcher.settle()}
    return list(found.values()), state


@pytest.mark.parametrize(("reference", "cadence"), [(True, None), (False, None), (True, DAY)])
def test_batches_and_restarts_change_nothing(reference, cadence):
    texts = messages(2300, 1) + messages(500, 2, new=0.2) + messages(900, 3)
    texts[7::50] = [None] * len(texts[7::50])
    times = np.arange(len(texts)) // 460 * DAY if cadence else None
    given = {"text": LEXICON} if reference else {}, replace(SETTINGS, cadence=cadence), times
    whole, cut = (run(texts, cuts, *given) for cuts in ([], [1, 64, 1999, 2041, 2330, 2333, 2450, 3000]))
    assert pack(whole) == pack(cut)
    (change,) = whole[0]
    assert "'flight'" in change.description and change.ended


def test_one_persons_burst_is_no_change():
    burst = [f"{text} about my zeppelin" for text in messages(25, 2)]
    assert run(messages(400, 1) + burst + messages(400, 3), [], {"text": LEXICON})[0] == []


def test_a_word_that_goes_is_named():
    texts = [text.replace("invoice", "order") for text in messages(800, 1)]
    (change,), _ = run(texts, [], {"text": LEXICON})
    assert re.search(r"less often 'invoice' \(1\d% to 0% of rows\)", change.description)


def test_a_gross_change_is_not_hidden_by_an_open_one():
    first, second = run(messages(800, 1, new=0.1) + ["null"] * 300, [], {"text": LEXICON})[0]
    assert first.ended == second.onset and "'null'" in second.description and second.ended is None


def test_forgotten_rows_leave_the_state():
    _, state = run(messages(250, 1), [], {})
    assert not state.forget(clock(300, 301))
    assert state.forget(clock(3, 4)) and len(pack(state)) < 200


@pytest.mark.skipif(not TEXTS.exists(), reason="needs ../shared/texts")
@pytest.mark.parametrize(("name", "told"), [("two typos", "misspelt words in"), ("a new domain", "'card'")])
def test_a_tenth_of_real_questions_is_found_within_1000_rows(name, told):
    usual, new, _ = draw(pl.read_parquet(TEXTS, columns=["text", "domain"]), name, 2)
    texts = usual[4000:6000]
    texts[1000::10] = list(CHANGES[name](texts[1000::10], new, np.random.default_rng(0)))[:100]
    (change,) = watched(usual[:4000], "undated", texts)
    assert change.detected >= clock(1000, 1001)[0] and told in change.description
    assert len(pack(fit_lexicons(seen(usual)))) < 300_000
