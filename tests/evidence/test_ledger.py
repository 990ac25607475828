import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa

from robust_agent.evidence.verify import verify_database
from robust_agent.store import ledger
from robust_agent.store.database import Database


@pytest.fixture
def session(database):
    with closing(Database(database)) as opened, opened.session() as session:
        yield session


def record(session, contents, kind="incident", subject="s", model="m"):
    with session.transaction():
        ledger.record(session, model, kind, subject, contents, 0)


def erase(session, *identifiers):
    with session.transaction():
        return ledger.erase(session, "m", identifiers)


def after(session, *statements, head=None):
    """What verification finds after these statements, which are then undone."""
    session.connection.exec_driver_sql("BEGIN")
    for statement in statements:
        session.execute(sa.text(statement))
    found = verify_database(session, head)
    session.connection.exec_driver_sql("ROLLBACK")
    return found


def test_only_changes_are_recorded_and_equal_contents_have_different_digests(session):
    for value in ("a", "a", "b", "a"):
        record(session, value)
    record(session, "a", subject="other")
    entries = list(ledger.entries(session))
    assert [json.loads(entry.text)["contents"] for entry in entries] == ["a", "b", "a", "a"]
    assert len({json.loads(entry.text)["salt"] for entry in entries}) == 4
    assert verify_database(session).problem is None


def test_an_entry_is_undone_with_its_transaction(session):
    with pytest.raises(KeyError), session.transaction():
        ledger.record(session, "m", "goal", "s", 1, 0)
        raise KeyError
    record(session, 2)
    assert (verify_database(session).entries, verify_database(session).problem) == (1, None)


def test_editing_removing_and_reordering_name_the_first_altered_entry(session):
    for number in range(1, 7):
        record(session, {"value": number})
    texts = ("recorded", "model", "kind", "digest", "previous", "hash", "subject", "body")
    for number in (1, 3, 6):
        edits = [f"UPDATE ledger SET {name} = {name} || ' ' WHERE number >= {number}" for name in texts]
        edits += [f"UPDATE ledger SET body = NULL WHERE number = {number}"]
        edits += [f"DELETE FROM ledger WHERE number {test} {number}" for test in ("=", ">=")]
        assert [after(session, edit).entry for edit in edits] == [number] * len(edits)
    swap = [f"UPDATE ledger SET number = {to} WHERE number = {was}" for was, to in ((2, 9), (4, 2), (9, 4))]
    assert after(session, *swap).entry == 2
    assert after(session).problem is None


def test_an_entry_with_its_hashes_worked_out_anew_is_still_found(session):
    for number in range(1, 5):
        record(session, number)
    for entry in ledger.entries(session):
        link = entry.link
        forged = f"{link.previous} {link.number} {link.recorded} other {link.kind} {link.digest}"
        hash_ = hashlib.sha256(forged.encode()).hexdigest()
        edit = f"UPDATE ledger SET model = 'other', hash = '{hash_}' WHERE number = {link.number}"
        assert after(session, edit).entry == link.number


def test_only_a_kept_head_shows_a_tail_that_was_removed_with_care(session):
    for number in range(1, 5):
        record(session, number)
    hashes = [entry.link.hash for entry in ledger.entries(session)]
    cut = ("DELETE FROM ledger WHERE number > 2", f"UPDATE ledger_head SET number = 2, hash = '{hashes[1]}'")
    assert after(session, *cut).problem is None
    assert "entry 3 and any after it were removed" in after(session, *cut, head=hashes[3]).problem
    found = after(session, head=hashes[1])
    assert (found.problem, found.kept_head) == (None, 2)


def test_erasure_takes_what_mentions_a_person_and_the_chain_still_verifies(session):
    kept = [
        ("incident", {"summary": "p-170 and xp-17 were missed"}),
        ("verdict", {"class": "17", "reason": "about 17 more labels"}),
    ]
    gone = [
        ("incident", {"summary": "The scan of p-17."}),
        ("incident", {"summary": "patient 17 was missed"}),
        ("audit", {"disagreements": [{"id": "17"}]}),
        ("audit", {"segments": {"Ann Lee": 3}}),
        ("protocol", {"reason": "asked by Ann Lee, twice"}),
    ]
    for kind, contents in kept + gone:
        record(session, contents, kind)
    record(session, {"ids": ["p-17"]}, model="other")
    _, head = ledger.head(session)
    assert (erase(session, "p-17", "17", "Ann Lee"), erase(session, "p-17")) == (5, 0)
    assert [entry.link.number for entry in ledger.entries(session) if entry.text is None] == [3, 4, 5, 6, 7]
    found = verify_database(session, head)
    assert (found.problem, found.erased, found.entries) == (None, 5, 9)
    assert (
        after(session, "UPDATE ledger SET body = replace(body, '[3,', '[2,3,') WHERE number = 9").entry == 9
    )


def test_a_damaged_entry_stops_neither_recording_nor_erasure(session):
    record(session, "about p-17")
    session.execute(sa.text("UPDATE ledger SET body = body || '}'"))
    record(session, "about p-18")
    assert verify_database(session).entry == 1
    assert erase(session, "p-17") == 1


def test_replicas_writing_at_once_make_one_chain(database, session):
    def replica(name):
        with closing(Database(database)) as own, own.session() as mine:
            for step in range(12):
                record(mine, "the same news", subject=f"shared {step}")
                record(mine, {"ids": [f"{name}-{step}"]}, subject=name)
                if step % 4 == 3:
                    assert erase(mine, f"{name}-{step - 1}") == 1
                    assert verify_database(mine).problem is None

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(replica, "abcd"))
    found = verify_database(session)
    assert (found.problem, found.entries, found.erased) == (None, 12 + 4 * (12 + 3), 12)


def test_an_acknowledgement_outlives_a_segment_that_it_names(session):
    def contents(*devices):
        changes = [{"signal": "age", "segment": {"device": device}} for device in devices]
        return {"by": "kim", "note": None, "changes": changes}

    with session.transaction():
        ledger.append(session, "m", "acknowledgement", "e1", contents("ann's", "d2"), 0)
        assert ledger.erase(session, "m", [], ["ann's"]) == 1
    (standing,) = ledger.latest(session, "m", ["acknowledgement"]).values()
    assert json.loads(standing) == contents("[forgotten]", "d2")
