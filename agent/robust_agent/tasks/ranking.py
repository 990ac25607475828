"""Items in the order shown, as a search or a recommender gives them."""

import json
import re
import statistics
from collections.abc import Iterator

import numpy as np
import polars as pl
from msgspec.structs import replace

from robust_agent.core.arrays import Flags, Floats, Rows
from robust_agent.tasks.base import Answers, Columns, Doubt, S, Settings, Signal, Standing, Truth, register
from robust_agent.tasks.lists import MEASURES, NDCG, measures, to_lists
from robust_agent.tasks.open_ended import OpenEnded
from robust_agent.tasks.sample import Sample
from robust_agent.tasks.shapes import why_ranked
from robust_agent.values.cells import sample as some
from robust_agent.values.items import grades_in, grades_text, read_items
from robust_agent.values.limits import MAX_VECTOR_WIDTH
from robust_agent.values.problems import Problems

_MOST_REVIEWED = 20
"""Of a list's items, unless k is more."""
_GRADED = re.compile(r"([^?]+?)\s*=\s*([0-9]+(?:\.[0-9]+)?)")
"""Not the end of a URL such as `/item?id=7`."""


@register
class Ranking(OpenEnded, frozen=True, tag="ranking"):
    k: int = 10

    headline = MEASURES
    watched = ("ndcg",)
    row_metric = "ndcg"
    example_goals = ("hit_rate", "min: 0.8", "ndcg")
    settings = ("k",)
    size_label, start_label = "number of items", "first item"

    @classmethod
    def faults(cls, model: Settings) -> Iterator[tuple[str, str]]:
        if (model.k or 0) > MAX_VECTOR_WIDTH:
            yield "k", f"may be up to {MAX_VECTOR_WIDTH:,}"

    @classmethod
    def guess(cls, sample: Sample, model: S) -> S | None:
        if not (why := why_ranked(sample)):
            return None
        shown = sample.fields.get("prediction", pl.Series(dtype=pl.String))
        lists, _ = to_lists(read_items(shown := some(shown, 1_000), Problems(len(shown)), graded=False))
        k = min(int(lists["length"].max(initial=0)) or cls().k, cls().k)
        sample.notes.append(f"The task is ranking: {why}. The first {k} items are judged; check `k`.")
        return replace(model, k=k)

    def read_answers(self, column: pl.Series, problems: Problems) -> pl.Series:
        return read_items(column, problems, graded=True)

    def read_predictions(self, fields: Columns, model: Settings, problems: Problems) -> pl.Series:
        return read_items(fields["prediction"], problems, graded=False)

    def advice(self, fields: Columns, scored: bool, model: Settings) -> str | None:
        return "write [] for no items" if "prediction" in fields else None

    def to_array(self, stored: pl.Series) -> tuple[Answers, Flags]:
        return to_lists(stored, self.k)

    def truth(self, stored: pl.Series, out_of_scope: tuple[str, ...]) -> Truth:
        return Truth(*to_lists(stored))

    def exported(self, stored: pl.Expr) -> pl.Expr:
        return pl.when(stored.str.starts_with("[")).then(stored).str.json_decode(pl.List(pl.String))

    def exported_outcomes(self, stored: pl.Expr) -> pl.Expr:
        """A column cannot hold both lists and grades, so a listed item has the grade 1."""
        items = stored.str.strip_prefix('["').str.strip_suffix('"]')
        graded = pl.lit('{"') + items.str.replace_all('","', '":1,"', literal=True) + '":1}'
        text = pl.when(stored.str.starts_with('["')).then(graded).when(stored == "[]").then(pl.lit("{}"))
        return (
            text.when(stored.str.starts_with("{")).then(stored).str.json_decode(pl.Map(pl.String, pl.Float64))
        )

    def differ(self, first: Answers, second: Answers, tolerance: float = 0.0) -> Flags:
        graded = (first["grades"] != b"") & (second["grades"] != b"")
        return np.asarray(
            (first["keys"] != second["keys"]) | (graded & (first["grades"] != second["grades"]))
        )

    def measures(self, rows: Rows) -> Floats:
        return measures(rows.predicted, rows.outcome, self.k)

    def errors(self, rows: Rows) -> Floats:
        return np.asarray(1 - self.measures(rows)[NDCG])

    def wrong(self, outcomes: Answers) -> Answers:
        return to_lists(pl.repeat("[]", len(outcomes), eager=True))[0]

    def loss_signal(self, rows: Rows) -> Signal:
        return Signal(np.where(rows.labelled, self.errors(rows), np.nan), "rate", "shortfall in ndcg")

    def sizes(self, answers: Answers) -> Floats:
        return np.asarray(answers["length"], float)

    def starts(self, answers: Answers) -> list[str]:
        return list(answers["first"])

    def put_to_reviewers(self, predictions: pl.Series) -> pl.Series:
        """In the alphabet's order, so that an item's rank does not sway its grade."""
        items = [its and "; ".join(self.choices(its)) for its in predictions]
        return pl.Series("items", items, pl.String)

    def choices(self, prediction: str) -> list[str]:
        return sorted(list(grades_in(prediction))[: max(self.k, _MOST_REVIEWED)])

    def audit_doubts(self, rows: Rows) -> dict[str, Doubt]:
        judged = Doubt("as if no item that the reviewers did not see were relevant")
        hits = np.rint(self.measures(rows)[MEASURES.index("precision")] * self.k)
        if (rows.outcome["length"] > hits).any():
            return {"ndcg": judged, "recall": judged}
        return {"ndcg": judged, "recall": Doubt("the reviewers named no item beyond the first k", fatal=True)}

    @property
    def asked_for(self) -> str:
        return "the relevant items, with ; between them and any grade after = (a=2; b), or none"

    def reviewed(self, cell: str) -> str:
        if cell.lower() == "none":
            return "[]"
        if cell[:1] in "[{" or "=" not in cell:
            return cell
        parts = [part.strip() for part in re.split("[;\n]" if ";" in cell else "[,|\n]", cell)]
        pairs = ((its[1], its[2]) if (its := _GRADED.fullmatch(part)) else (part, "1") for part in parts)
        return json.dumps(dict(pairs))

    def read_reviews(self, cells: pl.Series, out_of_scope: tuple[str, ...], problems: Problems) -> pl.Series:
        """Reviewers who name the same items in another order agree."""
        stored = super().read_reviews(cells, out_of_scope, problems)
        return pl.Series([its and grades_text(grades_in(its)) for its in stored], dtype=pl.String)

    def consensus(self, answers: list[str]) -> Standing:
        """Item by item, the median grade. Whether an item is relevant at all needs a majority."""
        given = list(map(grades_in, answers))
        grades = {item: [its.get(item, 0) for its in given] for item in set().union(*given)}
        if any(2 * its.count(0) == len(answers) for its in grades.values()):
            return Standing(None, sorted(set(answers)))
        return Standing(grades_text({item: statistics.median(its) for item, its in grades.items()}))
