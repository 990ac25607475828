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


@pytest.mark.long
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


@pytest.mark.long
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


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_workers_deliver_however_they_are_started_and_ended(up, launch, tmp_path, method):
    (tmp_path / "serve.py").write_text(f"""if True:
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
        from robust_collectors import Collector

        log = Collector("churn")

        def work(id):
            log.prediction(id=id)

        def in_a_thread(id):
            ThreadPoolExecutor().submit(work, id).result()

        if __name__ == "__mp_main__" and multiprocessing.current_process().name == "early":
            work("warm-up")
        if __name__ == "__main__":
            context = multiprocessing.get_context({method!r})
            work(0)
            worker = context.Process(target=work, args=[1], name="early")
            worker.start()
            with ProcessPoolExecutor(1, context) as pool:
                list(pool.map(work, [2, 3]))
            for function, ids in ((work, [4, 5]), (in_a_thread, [6, 7])):
                with context.Pool(1) as pool:  # which ends its workers with SIGTERM
                    pool.map(function, ids)
            worker.join()
            log.flush(30)
    """)
    assert launch(arguments=[tmp_path / "serve.py"]).wait(60) == 0
    assert set(up.ids) - {"warm-up"} == set(range(8))


def test_a_waiting_worker_dies_of_a_sigterm_that_did_not_interrupt_its_wait(up, launch):
    process = launch("""
        import multiprocessing, signal, threading

        def work():
            log.prediction(id=1)
            threading.Timer(0.1, lambda: signal.pthread_kill(threading.get_ident(), 15)).start()
            multiprocessing.Semaphore(0).__enter__()

        (worker := multiprocessing.get_context("fork").Process(target=work)).start()
        worker.join()
        print(worker.exitcode)
    """)
    assert (process.wait(30), process.stdout.read(), up.ids) == (0, "-15\n", [1])


def test_a_daemon_that_forks_twice_and_ends_without_atexit(up, launch):
    process = launch("""
        for id in range(3):
            log.prediction(id=id)
            if id == 2 or os.fork():
                os._exit(7)
    """)
    assert (process.stdout.read(), process.wait(30), sorted(up.ids)) == ("", 7, [0, 1, 2])


def test_a_fork_from_c_that_runs_no_hook(up, launch):
    process = launch("""
        import ctypes
        from robust_collectors import sender, delivery
        sender.LINGER = delivery.LINGER = 60  # a thread that is asking for the GIL would hang such a child
        log.measurement(1, "starts the threads", 1)
        log.flush(20)
        time.sleep(0.3)
        log.prediction(id="parent")
        for _ in range(2):
            if not ctypes.PyDLL(None).fork():
                log.prediction()
                sys.exit(not log.flush(20))
        sys.exit(os.wait()[1] + os.wait()[1])
    """)
    assert process.wait(30) == 0
    assert len(up.ids) == 3 and len({id.split("-")[1] for id in up.ids if id != "parent"}) == 2


def test_a_uwsgi_master_starts_no_thread_and_its_workers_send_the_spool(up, launch):
    process = launch("""
        import ctypes, threading, types
        master = os.getpid()
        sys.modules["uwsgi"] = types.SimpleNamespace(masterpid=lambda: master, worker_id=int, has_threads=1)
        log.prediction(id="warm-up")
        heir = Collector("churn")
        print(threading.active_count(), flush=True)
        if not ctypes.PyDLL(None).fork():
            heir.prediction(id="worker")
            sys.exit(not heir.flush(20))
        sys.exit(os.wait()[1])
    """)
    assert (process.stdout.read(), process.wait(30), up.ids) == ("1\n", 0, ["warm-up", "worker"])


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
