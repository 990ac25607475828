import asyncio
import gc
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from robust_collectors import Collector, wire
from tests.collectors.fake_sidecar import FakeSidecar
from tests.support.servers import eventually

ROW = {f"x{place}": place / 7 for place in range(20)}


def fill(log, ids):
    for id in ids:
        log.prediction(ROW, "stay", id=id)


def test_each_kind_reaches_its_route_without_a_flush(up, collector):
    log = collector("churn/eu", version="v3", token="secret\n")
    before = time.time()
    id = log.prediction({"age": 41}, prediction="leave", score=0.83, unit=7)
    log.outcome(id, "stay", timestamp=5.0)
    log.measurement(id, "rating", 4, timestamp=6.0)
    eventually(lambda: len(up.records) == 3)

    [record] = up.records["predictions"]
    assert before <= record.pop("timestamp") <= time.time()
    assert record.pop("features") == {"age": 41}
    assert record == {"id": id, "prediction": "leave", "score": 0.83, "version": "v3", "unit": 7}
    assert up.records["outcomes"] == [{"id": id, "outcome": "stay", "timestamp": 5.0}]
    assert up.records["measurements"] == [{"id": id, "name": "rating", "value": 4, "timestamp": 6.0}]
    assert {path for path, _ in up.requests} == {f"/v1/models/churn%2Feu/{kind}" for kind in wire.KINDS}
    assert {(h["Authorization"], h["Content-Type"]) for _, h in up.requests} == {
        ("Bearer secret", wire.CONTENT_TYPE)
    }


def test_threads_and_tasks_lose_and_repeat_nothing(up, collector):
    log = collector()

    async def serve():
        async def one():
            await asyncio.sleep(0)
            return log.prediction(ROW, "stay")

        return await asyncio.gather(*(one() for _ in range(500)))

    with ThreadPoolExecutor(8) as pool:
        work = [pool.submit(lambda: [log.prediction(ROW, "stay") for _ in range(3000)]) for _ in range(8)]
        made = [asyncio.run(serve())] + [future.result() for future in work]
    assert log.flush(30)
    ids = [id for some in made for id in some]
    assert sorted(up.ids) == sorted(set(ids)) == sorted(ids)
    assert made[0] == sorted(made[0])
    assert log._delivery.outbox.size == 0


def test_an_outage_gives_one_warning_and_the_backlog_arrives_once_in_order(away, collector, caplog):
    log = collector()
    for start in range(0, 300, 100):
        fill(log, range(start, start + 100))
        assert not log.flush(0.1)
    away.start()
    assert log.flush(30)
    assert away.ids == list(range(300))
    assert eventually(lambda: "cannot deliver" in caplog.text) and len(caplog.records) == 1


@pytest.mark.parametrize(
    "answer", [(status, {}, b"") for status in (401, 404, 429, 500, 503)] + [(200, {}, b"<html>Sign in")]
)
def test_answers_that_mean_try_later(up, collector, answer):
    up.answer = lambda *_: answer if len(up.requests) == 1 else None
    log = collector()
    fill(log, [1])
    assert log.flush(30)
    assert (up.ids, len(up.requests)) == ([1], 2)


def test_retry_after_is_respected(up, collector):
    up.answer = lambda *_: (503, {"Retry-After": "20"}, b"")
    log = collector()
    fill(log, [1])
    eventually(lambda: up.requests)
    time.sleep(0.5)
    assert len(up.requests) == 1


def test_a_refused_batch_is_counted_and_fails_one_flush(up, collector):
    up.answer = lambda _, batch: (400, {}, b"no") if batch["records"] else None
    log = collector()
    log.predictions([ROW] * 3, "stay")
    assert not log.flush(30)
    assert up.dropped == log.dropped == {"refused": 3}
    assert log.flush(30)


def test_a_batch_that_a_proxy_finds_too_large_goes_in_parts(up, collector):
    up.answer = lambda _, batch: (413, {}, b"") if len(batch["records"]) > 10 else None
    log = collector()
    fill(log, range(75))
    assert log.flush(30)
    assert up.ids == list(range(75))


def test_a_batch_that_always_fails_does_not_hold_up_the_others(up, collector):
    up.answer = lambda path, _: (500, {}, b"") if path.endswith("predictions") else None
    log = collector()
    fill(log, [1])
    log.outcome(1, "stay")
    while not up.records["outcomes"] and len(up.requests) < 50:
        assert not log.flush(0.05)
    assert len(up.records["outcomes"]) == 1


def test_one_refused_record_spares_its_batch(up, collector):
    up.answer = lambda _, batch: (400, {}, b"") if any(r["id"] == 5 for r in batch["records"]) else None
    log = collector()
    log.predictions(None, "stay", id=range(50))
    assert not log.flush(30)
    assert (up.ids, up.dropped) == ([id for id in range(50) if id != 5], {"refused": 1})


@pytest.mark.parametrize("spooling", [True, False])
def test_a_record_that_always_fails_holds_up_neither_its_batch_nor_later_ones(up, collector, spool, spooling):
    up.answer = lambda _, batch: (500, {}, b"") if any(r["id"] == 0 for r in batch["records"]) else None
    log = collector(spool=spooling and spool)
    log.predictions(None, "stay", id=range(4))
    log.settle(0)
    eventually(lambda: log.flush(0.01) or len(up.ids) == 3)
    fill(log, [4])
    eventually(lambda: log.flush(0.01) or len(up.ids) == 4)
    up.answer = lambda *_: None
    assert log.flush(30) and sorted(up.ids) == list(range(5))


def test_a_huge_retry_after_is_cut_short(up, collector, monkeypatch):
    monkeypatch.setattr("robust_collectors.sender._LONGEST_RETRY_AFTER", 0.1)
    up.answer = lambda *_: (503, {"Retry-After": "9" * 400}, b"") if len(up.requests) == 1 else None
    fill(collector(), [1])
    eventually(lambda: up.ids == [1])


def test_what_was_spooled_while_the_clock_was_wrong_is_delivered(away, collector, monkeypatch):
    for id, nanoseconds in enumerate((4 * 10**18, 0)):
        with monkeypatch.context() as wrong:
            wrong.setattr(time, "time_ns", lambda now=nanoseconds: now)
            fill(log := collector(), [id])
            log.close(0)
    away.start()
    fill(log := collector(), [2])
    assert log.flush(30) and sorted(away.ids) == [0, 1, 2]


def test_a_moment_without_threads_passes(up, collector, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    log = collector()
    with monkeypatch.context() as crowded:
        crowded.setattr(threading.Thread, "start", refuse)
        fill(log, [1])
    fill(log, [2])
    assert log.flush(30) and up.ids == [1, 2]


def test_a_warning_is_given_again_in_time(log, swallowed, caplog, monkeypatch):
    monkeypatch.setattr("robust_collectors.notices._QUIET_SECONDS", 0)
    for _ in range(2):
        log.predictions([1, 2], [1])
    assert not log.flush(30) and eventually(lambda: caplog.text.count("unreadable") == 2)


def test_the_reason_for_a_rejected_record_is_shown_once(up, collector, caplog):
    up.answer = lambda *_: (200, {}, b'{"accepted": 0, "rejected": [{"row": 0, "reason": "score is 7"}]}')
    log = collector()
    for id in range(2):
        fill(log, [id])
        assert log.flush(30)
    assert eventually(lambda: caplog.text.count("score is 7")) == 1


def test_nothing_follows_a_redirect_or_goes_through_a_proxy(up, collector, monkeypatch):
    other = FakeSidecar().start()
    for name in ("http_proxy", "HTTP_PROXY", "all_proxy"):
        monkeypatch.setenv(name, other.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    up.answer = lambda path, _: (307, {"Location": other.url + path}, b"") if len(up.requests) == 1 else None
    log = collector(token="secret")
    fill(log, [1])
    assert log.flush(30)
    other.stop()
    assert (up.ids, other.requests) == ([1], [])


def test_calls_and_flush_return_while_the_sidecar_hangs(up, collector, spool):
    up.awake.clear()
    log = collector()
    fill(log, [0])
    eventually(lambda: up.requests)
    fill(log, range(1, 100))
    assert not log.flush(0.05)
    eventually(lambda: list(spool.glob("*/*")))
    up.awake.set()
    assert log.flush(30)
    assert up.ids == list(range(100))


def test_memory_is_bounded_and_the_drops_reach_the_sidecar(away, collector, caplog):
    log = collector(spool=False, queue_bytes=200_000)
    tracemalloc.start()
    fill(log, range(20_000))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 600_000  # the records come to 6 MB
    away.start()
    assert not log.flush(30)
    assert away.ids == sorted(set(away.ids))
    assert away.dropped == log.dropped == {"queue_full": 20_000 - len(away.ids)}
    assert eventually(lambda: caplog.text.count("queue_full")) == 1


def test_a_blocking_collector_waits_for_room(up, collector):
    log = collector(spool=False, queue_bytes=100_000, block=True)
    fill(log, range(1000))
    log.predictions([ROW] * 2000, "stay", id=range(1000, 3000))
    assert log.flush(30)
    assert up.ids == list(range(3000))


def test_closing_with_no_spool_counts_the_loss(collector, caplog):
    log = collector(spool=False)
    fill(log, range(5))
    log.close(0.05)
    fill(log, [5])
    assert log.dropped == {"unsent": 6}
    assert eventually(lambda: caplog.text.count("unsent")) == 1


def test_a_forgotten_collector_delivers_and_ends_its_threads(up, spool):
    before = set(threading.enumerate())
    log = Collector("churn", url=up.url, spool=spool)
    assert set(threading.enumerate()) <= before
    fill(log, [1])
    del log
    gc.collect()
    eventually(lambda: up.ids == [1] and set(threading.enumerate()) <= before)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"url": "sidecar"}, "URL"),
        ({"url": "http://name:word@sidecar.invalid"}, "token given apart"),
        ({"token": "a\nb"}, "line break"),
        ({"sample": 10}, "share"),
        ({"hashed": ["email"]}, "hash_key"),
    ],
)
def test_a_mistake_in_the_settings_raises_at_once(collector, settings, message):
    with pytest.raises(ValueError, match=message):
        collector(**settings)
