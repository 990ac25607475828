import numpy as np
import pytest

from robust_agent.config.schema import Model
from robust_agent.records.observe import to_rows
from robust_agent.sections.benchmarks.datasets.data import Truth
from robust_agent.sections.benchmarks.outputs import as_records
from robust_agent.sections.benchmarks.versions import Reply, joined
from tests.records.helpers import clean

CHANCES = np.random.default_rng(0).random(100)


@pytest.mark.parametrize(
    ("logged", "read"), [(np.maximum(CHANCES, 1 - CHANCES), CHANCES), (1 - CHANCES, 1 - CHANCES)]
)
def test_a_winners_score_is_turned_and_an_inverted_one_is_not(logged, read):
    model = Model(task="binary", classes=("no", "yes"), positive="yes")
    output = [{"label": "yes" if p > 0.5 else "no", "score": s} for p, s in zip(CHANCES, logged, strict=True)]
    rows = clean(as_records(output, 100, model).to_dict(), model).rows.with_columns(refused=False)
    answers = joined([Reply(rows, None, None)], Truth(**vars(to_rows(rows, model))), model)
    assert answers.rows.scores == pytest.approx(read)
