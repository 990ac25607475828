import hashlib
import json

import pytest

from robust_agent.core.errors import UserError
from robust_agent.sections.trials import lifecycle
from robust_agent.store import ledger
from tests.sections.trials.field import NAME, RANDOMISED, SHADOW, served
from tests.support.models import BINARY

REFUSED = [
    ({"name": "a b"}, "name.*letters"),
    ({"alpha": 5}, "alpha.*0.05"),
    ({"duration": "soon"}, "duration.*not a span"),
    ({"start": "01/09/2026"}, "start.*not a time"),
    ({"start": "2020-01-01"}, "--retrospective"),
    ({"planned_units": 0}, "planned_units"),
    ({"arms": ["v3", "v4"]}, "share of the units"),
    ({"arms": {"v3": 0.5, "v4": 0.2}}, "add up to 0.7"),
    ({"arms": {"v3": 0.5, "v4": 0.3, "v5": 0.2}}, "two versions"),
    ({"design": "single"}, "arms.*does not apply"),
    ({"design": "single", "arms": None, "primary": None, "version": "v4", "goals": ["x"]}, "not a goal"),
    ({"primary": None}, "primary.*is required"),
    ({"primary": {"metric": "acuracy"}}, "did you mean 'accuracy'"),
    ({"primary": {"metric": "roc_auc"}}, "can be a guardrail"),
    ({"primary": {"metric": "accuracy", "margin": 1}}, "write 0.01"),
    (SHADOW | {"primary": {"measurement": "rating"}}, "needs a randomised trial"),
    ({"guardrails": [{"metric": "error_rate"}]}, "`min`, `max` or both"),
    ({"guardrails": [{"metric": "error_rate", "max": 5}]}, "write 0.05"),
    ({"population": {"region": []}}, "list of values"),
    ({"outcome_wait": "1d"}, "at least the model's `outcomes.wait`"),
]


def test_a_bad_protocol_is_refused_with_its_place_and_cause(open_field):
    field = open_field(BINARY | {"outcomes": {"wait": "2d", "default": "stay"}})
    for change, message in REFUSED:
        with pytest.raises(UserError, match=f"trial.yaml.*{message}"):
            field.start(RANDOMISED | change)


def test_today_is_a_fair_start_only_while_nothing_has_been_logged(field):
    trial, _ = field.start(RANDOMISED, on=0.5)
    assert (trial.protocol.since, trial.protocol.retrospective) == (trial.registered, False)
    field.ingest(served(10, days=(0, 0.4)))
    with pytest.raises(UserError, match="--retrospective"):
        field.start(RANDOMISED | {"name": "other"}, on=0.5)
    assert field.amend(RANDOMISED | {"duration": "30d"}, on=1).changes == ['duration: "28d" -> "30d"']


def test_protocol_amendment_and_decision_reach_the_ledger(open_field, database):
    field = open_field(database=database)
    trial, _ = field.start(RANDOMISED)
    with pytest.raises(UserError, match="exists"):
        field.start(RANDOMISED)
    for change in ({}, {"arms": {"v4": 0.5, "v3": 0.5}}, {"start": "2026-03-03"}, SHADOW):
        with pytest.raises(UserError, match=r"changes nothing|cannot be amended"):
            field.amend(RANDOMISED | change, on=1)
    amendment = field.amend(RANDOMISED | {"alpha": 0.1}, on=1)
    with field.on(2) as work:
        report = lifecycle.stop(work, NAME, "v5 replaces it")
        recorded = {
            kind: json.loads(text)
            for (kind, _), text in ledger.latest(work.session, "churn", ["protocol", "trial"]).items()
        }
    frozen = json.dumps(recorded["protocol"]["protocol"], separators=(",", ":")).encode()
    assert (
        trial.protocol_hash
        != amendment.protocol_hash
        == report.protocol_hash
        == hashlib.sha256(frozen).hexdigest()
    )
    assert recorded["protocol"]["amendment"]["reason"] == "traffic was low"
    assert report.decision == recorded["trial"]["decision"] == "inconclusive"
    assert "Amended after the start: alpha" in report.notes[-1]


def test_an_amendment_cannot_undo_a_decision_that_nobody_has_seen(field):
    field.start(RANDOMISED)
    field.ingest(served(1000, (0.9, 0.6)))
    with pytest.raises(UserError, match=r"\(reject\), and that stands"):
        field.amend(RANDOMISED | {"primary": {"metric": "accuracy", "margin": 0.5}}, on=8)


def test_the_units_needed_follow_from_the_rows_before_the_trial(field):
    field.ingest(served(1500, rows_a_unit=4, days=(-7, 0)))
    trial, size = field.start(
        RANDOMISED | {"primary": {"metric": "accuracy", "margin": 0.02}, "planned_units": None}
    )
    by_hand = 4 * 0.8 * 0.2 * ((3.04 + 0.84) / 0.02) ** 2
    assert trial.protocol.planned_units == size.units == pytest.approx(by_hand, rel=0.4)
