import signal
import subprocess
import sys

import pytest

from tests.support.servers import eventually

LOG_TEN = "for id in range(10): log.prediction({'x': id}, 'stay', id=id)\n"


def test_importing_loads_no_heavy_library_and_changes_nothing():
    program = """if True:
        import atexit, signal, sys, threading
        import robust_collectors, robust_collectors.testing
        print(sorted({"numpy", "pandas", "polars", "torch", "robust_agent", "asyncio"} & set(sys.modules)))
        print(threading.active_count(), signal.getsignal(signal.SIGTERM) == signal.SIG_DFL)
    """
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["[]", "1", "True"]


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("", 0),
        ("sys.exit(3)", 3),
        ("1 / 0", 1),
        ("os.kill(os.getpid(), 15); time.sleep(60)", -signal.SIGTERM),
    ],
)
def test_the_last_records_are_sent_and_the_exit_status_is_kept(up, launch, ending, status):
    assert launch(LOG_TEN + ending).wait(30) == status
    assert up.ids == list(range(10))


def test_a_hanging_sidecar_cannot_keep_the_process_from_exiting(up, launch, collector):
    up.awake.clear()
    up.answer = lambda *_: (503, {}, b"")
    assert launch(LOG_TEN).wait(12) == 0  # one send alone may take 15 s
    up.stop()
    up.answer = lambda *_: None
    up.start()
    assert collector().flush(30)
    assert set(up.ids) == set(range(10))


def test_what_was_spooled_survives_sigkill(away, launch, collector, spool):
    process = launch("log.predictions([{}] * 10, 'stay', id=range(10)); time.sleep(60)")
    eventually(lambda: any(file.stat().st_size for file in spool.glob("*/*")))
    process.kill()
    process.wait()
    away.start()
    assert collector().flush(30)
    assert away.ids == list(range(10))


def test_the_hosts_own_sigterm_handler_still_decides(away, launch, collector, spool):
    process = launch("""
        import signal
        signal.signal(signal.SIGTERM, lambda *_: print("stopping", flush=True))
        log.prediction({}, "stay", id=1)
        signal.raise_signal(signal.SIGTERM)
        log.prediction({}, "stay", id=2)
        sys.exit(7)
    """)
    assert (process.stdout.readline(), process.wait(30)) == ("stopping\n", 7)
    away.start()
    assert collector().flush(30)
    assert away.ids == [1, 2]


def test_a_record_from_a_later_exit_handler_is_spooled(up, launch, collector):
    program = """if True:
        import atexit, robust_collectors
        atexit.register(lambda: log.prediction({}, "stay", id=1))
        log = robust_collectors.Collector("churn")
    """
    assert launch(arguments=["-c", program]).wait(30) == 0
    assert collector().flush(30)
    assert up.ids == [1]


def test_a_fork_with_records_queued_and_the_lock_held(up, launch):
    process = launch("""
        import threading
        print(log.prediction({}, "parent"), flush=True)
        holder = threading.Thread(target=log._delivery.outbox.lock.acquire)
        holder.start()
        holder.join()
        for _ in range(3):
            if not os.fork():
                os.write(1, f"{log.prediction({}, 'child')}\\n".encode())
                sys.exit(not log.flush(20))
        os._exit(sum(os.wait()[1] for _ in range(3)))
    """)
    parents, *childrens = process.stdout.read().split()
    assert process.wait(30) == 0
    assert sorted(id for id in up.ids if id != parents) == sorted(set(childrens)) and len(childrens) == 3
    assert up.ids.count(parents) <= 1


def test_children_of_multiprocessing_deliver_though_they_skip_atexit(up, launch):
    process = launch("""
        import multiprocessing
        log.prediction({}, "stay", id=0)
        for id in (1, 2):
            multiprocessing.get_context("fork").Process(target=log.prediction, kwargs={"id": id}).start()
    """)
    assert process.wait(30) == 0
    assert sorted(up.ids) == [0, 1, 2]


def test_a_child_that_is_terminated_as_it_starts_dies(launch):
    process = launch("""
        for _ in range(20):
            if not (child := os.fork()):
                time.sleep(5)
                os._exit(0)
            os.kill(child, 15)
            assert os.waitpid(child, 0)[1] == 15
    """)
    assert process.wait(30) == 0
