"""Tells rankings and free-form answers from sets of labels, and says why."""

from itertools import combinations

import polars as pl

from robust_agent.core.errors import UserError
from robust_agent.tasks.sample import Sample
from robust_agent.tasks.scores import ENOUGH_ROWS
from robust_agent.values.answers import flag_width, listed_items
from robust_agent.values.cells import as_text, sample
from robust_agent.values.items import read_items
from robust_agent.values.problems import Problems

_SENTENCE, _PHRASE = 8, 3
"""Words."""


def why_ranked(found: Sample) -> str | None:
    shown, outcome = found.fields.get("prediction"), found.fields.get("outcome")
    if shown is None or not found.holds_lists(shown) or flag_width(shown) or not found.lists:
        return None
    if (rows := _items(shown)) is None or _why_no_items(rows):
        return None
    if outcome is not None and _are_graded(outcome):
        return "the outcomes give items grades"
    relevant = None if outcome is None else _items(outcome, graded=True)
    if as_text(sample(shown, 1_000)).str.contains(r"^\s*\[\s*[\[{(]").any():
        return "the predictions are lists of items with ids" if not _repeat(rows) else None
    if _repeat(rows) and (relevant is None or list(map(len, relevant)) == list(map(len, rows))):
        return None  # tokens and their tags
    rows, items = [row for row in rows if row], [item for row in rows for item in row]
    if len(rows) < ENOUGH_ROWS:
        few = len(rows) > 1 and min(map(len, rows)) >= 5 and len(set(items)) > 10
        return "each prediction is a long list of items" if few and not found.groups else None
    if outcome is not None and not found.holds_lists(outcome) and min(map(len, rows)) > 1:
        return "each prediction has several items, for an outcome that is one"
    if len(set(items)) > max(100, len(items) / 2):
        return "few items ever recur"
    pairs = {pair for row in rows for pair in combinations(row[:20], 2)}
    own_order = any((second, first) in pairs for first, second in pairs) or len(set(items)) > len(items) / 4
    longest = max(map(len, rows))
    full = sum(len(row) == longest for row in rows) / len(rows)
    wanted = [len(row) for row in relevant or ()]
    longer = len(items) / len(rows) > max(2.5, 2 * sum(wanted) / len(wanted) if wanted else 5)
    if own_order and longest > 1 and (full == 1 or (longest > 2 and full > 0.7) or longer):
        return f"the predictions are lists of up to {longest:,} items, each in an order of its own"
    return None


def why_freeform(found: Sample) -> str | None:
    """Of a sample that is no ranking."""
    if (column := found.fields.get("prediction", found.fields.get("outcome"))) is None:
        return None
    if as_text(sample(column, 1_000)).str.contains(r"""^\s*\{\s*["'][^"']*["']\s*:\s*[^\s01tfTF]""").any():
        return "the answers are objects"
    if not found.holds_lists(column):
        return "the answers are texts" if is_prose(column) else None
    if flag_width(column) or not (rows := listed_items(column)):
        return None
    if cause := _why_no_items(rows):
        _refuse_scores(column, found)
        return cause if found.lists or "measurements" not in cause else None
    return "items repeat within an answer, as tokens and their tags do" if _repeat(rows) else None


def is_prose(column: pl.Series) -> bool:
    texts = as_text(sample(column, 1_000))
    if not len(texts):
        return False
    # Chinese and Japanese have no spaces.
    words = texts.str.count_matches(r"[\p{Han}\p{Hiragana}\p{Katakana}]{1,2}|\p{L}+").to_numpy().mean()
    varied = texts.n_unique() > max(ENOUGH_ROWS / 2, len(texts) / 2)
    return bool(words >= (_PHRASE if varied else _SENTENCE))


def _items(column: pl.Series, *, graded: bool = False) -> list[list[str]] | None:
    """None unless nearly all can be read as items."""
    some = sample(column, 1_000)
    stored = read_items(some, problems := Problems(len(some)), graded=graded)
    return listed_items(stored) if problems.good.mean() > 0.9 else None


def _are_graded(outcome: pl.Series) -> bool:
    some = sample(outcome, 1_000)
    return bool(read_items(some, Problems(len(some)), graded=True).str.starts_with("{").any())


def _repeat(rows: list[list[str]]) -> bool:
    """Often, and more than a list merged from several sources would."""
    repeats = sum(len(row) - len(set(row)) for row in rows)
    return repeats > max(1, 0.1 * sum(map(len, rows)))


def _why_no_items(rows: list[list[str]]) -> str | None:
    items = pl.Series([item for row in rows for item in row], dtype=pl.String)
    if items.str.contains(r"^\s*[\[{(]").any():
        return "the answers hold lists or objects, as boxes and spans do"
    numbers = items.cast(pl.Float64, strict=False)
    if not numbers.null_count() and (numbers % 1 != 0).any():
        return "the answers are lists of measurements, as a box is"
    return None


def _refuse_scores(column: pl.Series, found: Sample) -> None:
    """Taken for free-form answers, a classifier's would go unjudged."""
    outcome = found.fields.get("outcome")
    nested = as_text(sample(column, 1_000)).str.contains(r"^\s*.\s*[\[{(]").any()
    if found.lists and outcome is not None and not (nested or found.holds_lists(outcome)):
        raise UserError(
            f"column {column.name!r} holds lists of measurements, beside outcomes that are single values. "
            "If they are the classes' scores, name the column `scores`; otherwise configure `task: freeform`"
        )
