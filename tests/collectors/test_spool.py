import stat

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from robust_collectors.spool import Spool
from robust_collectors.wire import Batch, pack
from tests.collectors.fake_sidecar import FakeSidecar
from tests.support.servers import eventually


def leave_behind(log, ids):
    log.predictions([{"note": "x" * 200}] * len(ids), "stay", id=ids)
    log.close(0)


def test_the_next_collectors_deliver_it_once_without_being_asked(away, collector, spool):
    for start in range(0, 1000, 100):
        leave_behind(collector(), range(start, start + 100))
    away.start()
    heirs = [collector() for _ in range(4)]
    eventually(lambda: len(away.ids) >= 1000)
    assert all(log.flush(30) for log in heirs)
    assert sorted(away.ids) == list(range(1000))
    assert list(spool.glob("*/*")) == []


def test_it_is_private_and_holds_no_token(collector, spool):
    leave_behind(collector(token="the-secret"), [1])
    [file] = spool.glob("*/*")
    assert [stat.S_IMODE(path.stat().st_mode) for path in (file.parent, file)] == [0o700, 0o600]
    assert b"the-secret" not in file.read_bytes()


def test_it_is_on_by_default_in_the_temporary_folder(collector, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.delenv("ROBUST_AGENT_SPOOL", raising=False)
    leave_behind(collector(spool=True), [1])
    assert len(list(tmp_path.glob("robust-collector-*/*"))) == 1


def test_records_go_only_to_the_address_and_model_they_were_meant_for(away, collector):
    leave_behind(collector(), [1])
    other = FakeSidecar().start()
    away.start()
    assert collector(url=other.url).flush(30) and collector("fraud").flush(30)
    other.stop()
    assert other.requests == away.requests == []
    assert collector(url=away.url + "/").flush(30)
    assert away.ids == [1]


@pytest.mark.parametrize("trap", ["open folder", "link"])
def test_a_folder_that_others_could_reach_is_neither_read_nor_written(away, collector, spool, trap, caplog):
    leave_behind(collector(), [1])
    [folder] = spool.iterdir()
    if trap == "link":
        folder.symlink_to(folder.rename(spool / "elsewhere"))
    else:
        folder.chmod(0o777)
    before = {file.name: file.read_bytes() for file in folder.iterdir()}
    log = collector()
    log.prediction({}, "stay", id=2)
    log.settle(0)
    away.start()
    assert log.flush(30)
    assert away.ids == [2]
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == before
    eventually(lambda: "cannot spool" in caplog.text)


def test_it_keeps_to_its_size_and_the_loss_outlives_the_process(away, collector, spool):
    log = collector(spool_bytes=50_000, queue_bytes=20_000)
    for id in range(500):
        log.prediction({"note": "x" * 200}, "stay", id=id)
        if id % 10 == 0:
            log._delivery.outbox.stash()
    log.close(0)
    assert sum(file.stat().st_size for file in spool.glob("*/*")) < 55_000
    away.start()
    assert collector().flush(30)
    assert away.ids == list(range(len(away.ids)))
    assert away.dropped == log.dropped and set(away.dropped) == {"spool_full", "unsent"}
    assert len(away.ids) + sum(away.dropped.values()) == 500


def test_damage_costs_one_write_and_is_counted(away, collector, spool):
    log = collector()
    leave_behind(log, range(10))
    leave_behind(log, range(10, 13))
    file = max(spool.glob("*/*"))
    file.write_bytes(file.read_bytes()[:-5])
    away.start()
    assert not collector().flush(30)
    assert (away.ids, away.dropped) == (list(range(10)), {"spool_damaged": 3})


@given(sizes=st.lists(st.integers(0, 5), min_size=1, max_size=6), cut=st.floats(0, 1))
def test_a_file_cut_anywhere_gives_back_the_writes_that_were_whole(tmp_path_factory, sizes, cut):
    parent = tmp_path_factory.mktemp("spool")
    spool, written, ends = Spool(parent, "address", 1 << 20), [], []
    for size in sizes:
        records = list(range(len(written), len(written) + size))
        written += records
        spool.append(pack("outcomes", Batch("c", {}, records)))
        [file] = parent.glob("*/*")
        ends.append(file.stat().st_size)
    kept = round(cut * ends[-1])
    file.write_bytes(file.read_bytes()[:kept])
    with spool.claim(file.name) as (parcel, _):
        found = msgspec.msgpack.decode(parcel.body)["records"] if parcel else []
    assert found == written[: sum(size for size, end in zip(sizes, ends, strict=True) if end <= kept)]
    assert spool.names() == []
