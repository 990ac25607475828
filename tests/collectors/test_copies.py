import asyncio
import copy
import inspect
import pickle
import threading

import cloudpickle
import pytest
from sklearn.base import clone
from sklearn.dummy import DummyClassifier

from robust_collectors import LoggedModel, hash_input, wrap
from robust_collectors.testing import Capture

PRIVATE = {"leave_out": "name", "hashed": "zip", "hash_key": "k3y", "feature_names": ["name", "zip", "age"]}
X, Y = [["Ann", 1234, 41]], [1]
SCREENED = {"zip": hash_input(1234, "k3y"), "age": 41}
COPIES = [copy.copy, copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))]
COPIES.append(lambda it: pickle.loads(cloudpickle.dumps(it)))


def model(log):
    return LoggedModel(DummyClassifier().fit(X, Y), log)


async def answer(row: dict) -> int:
    return 1


@pytest.mark.parametrize("copied", COPIES)
def test_a_copy_logs_with_the_same_privacy(copied):
    with Capture(**PRIVATE) as log:
        copied(log).prediction(X[0], 1)
        copied(model(log)).predict(X)
        copied(model(log).predict)(X)
        copied(wrap(len, log))(X[0])
        function = copied(wrap(answer, log))
        assert inspect.iscoroutinefunction(function) and function.__name__ == "answer"
        asyncio.run(function(X[0]))
        assert [record["features"] for record in log.records()] == [SCREENED] * 5


def test_a_clone_logs_once_it_is_fitted(log):
    fresh = clone(model(log))
    assert not hasattr(fresh, "classes_")
    fresh.set_params(strategy="most_frequent").fit(X, [0]).predict(X)
    assert [record["prediction"] for record in log.records()] == [0]


def test_a_wrapped_method_is_given_its_object(log):
    class Server:
        predict = wrap(lambda self, row: (self, row), log)

    server = Server()
    assert server.predict(1) == (server, 1)


def test_a_copy_outlives_the_closing_of_its_original(up, collector):
    with collector(spool=False) as first, collector(spool=False) as second:
        early, stored = copy.deepcopy(model(first)), pickle.dumps(model(second))
    early.predict(X)
    pickle.loads(stored).predict(X)
    assert first.flush(30) and second.flush(30) and len(up.ids) == 2


@pytest.mark.long
def test_a_stored_model_holds_no_secret_and_takes_them_from_the_environment(up, collector, launch, tmp_path):
    stored = pickle.dumps(model(collector(token="t0ken", version="v3", **PRIVATE)))
    assert b"t0ken" not in stored and b"k3y" not in stored
    (tmp_path / "model").write_bytes(stored)
    process = launch(f"""
        import pickle
        from pathlib import Path
        if os.fork():
            os.wait()
            os.environ.update(ROBUST_AGENT_TOKEN="t0ken", ROBUST_AGENT_HASH_KEY="k3y")
        pickle.loads(Path({str(tmp_path / "model")!r}).read_bytes()).predict({X})
    """)
    assert process.wait(60) == 0
    assert [(r["features"], r["version"]) for r in up.records["predictions"]] == [
        ({"age": 41}, "v3"),
        (SCREENED, "v3"),
    ]
    assert [headers.get("Authorization") for _, headers in up.requests] == [None, "Bearer t0ken"]


def test_the_workers_of_a_pool_get_the_secrets(up, launch, tmp_path):
    (tmp_path / "serve.py").write_text(f"""if True:
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor
        from robust_collectors import Collector, wrap

        def predict(row):
            return 1

        if __name__ == "__main__":
            from joblib import Parallel, delayed

            log = Collector("churn", token="t0ken", **{PRIVATE})
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                list(pool.map(wrap(predict, log), {X} * 20))
            predict = wrap(predict, log)
            Parallel(2)(delayed(predict)(row) for row in {X} * 20)
            with multiprocessing.get_context("fork").Pool(1) as pool:
                pool.map(predict, {X} * 20)
    """)
    assert launch(arguments=[tmp_path / "serve.py"]).wait(60) == 0
    assert [record["features"] for record in up.records["predictions"]] == [SCREENED] * 60
    assert {headers["Authorization"] for _, headers in up.requests} == {"Bearer t0ken"}


def test_a_transport_that_cannot_be_pickled_does_not_stop_a_model_from_being_saved(collector):
    class Locked(list):
        lock = threading.Lock()

        def send(self, kind, body):
            self.append(kind)

    log = collector(transport=(sent := Locked()))
    pickle.loads(pickle.dumps(model(log))).predict(X)
    assert log.flush(30) and sent == ["predictions"]
