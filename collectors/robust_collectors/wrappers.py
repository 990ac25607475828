"""Logging without touching the code that predicts. Results and exceptions pass through unchanged."""

import functools
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from time import perf_counter, time
from types import MethodType
from typing import Any, Literal

from robust_collectors.collector import Collector
from robust_collectors.shaping import QUANTILE
from robust_collectors.values import snapshot, to_list

Fields = Mapping[str, Any]

_ANSWER = ("id", "prediction", "score", "scores", "version", "unit", "shadow", "outcome_id", "sample_weight")
_CHAINED = ("fit", "partial_fit", "set_params", "set_output")
"""These return the model, and `model.fit(X, y).predict(X)` should still log."""


def answer_fields(answer: Any) -> dict[str, Any]:
    """An answer is the prediction itself, or a mapping in the shape of a record.

    A mapping with neither a prediction nor a score, such as a language model's, is the prediction itself.
    """
    if not isinstance(answer, Mapping):
        return {"prediction": answer}
    fields = {name: its for name, its in answer.items() if name in _ANSWER or _is_output(str(name))}
    said = any(name.startswith(("prediction", "score", "quantile")) for name in fields)
    return fields if said or not answer else {**fields, "prediction": answer}


def _is_output(name: str) -> bool:
    return name.startswith("score_") or bool(QUANTILE.fullmatch(name))


def wrap(
    predict: Callable[..., Any],
    log: Collector,
    *,
    batch: bool = False,
    read: Callable[[Any], Fields] = answer_fields,
) -> Callable[..., Any]:
    """A function, plain or async, that logs each call of `predict` with its latency or its failure.

    The first argument is the inputs, and `read` turns the result into fields of the record. The new function
    takes one more keyword for the fields that only its caller knows: `log_as={"id": ..., "unit": ...}`.
    """
    from inspect import iscoroutinefunction

    @contextmanager
    def logged(args: tuple[Any, ...], kwargs: Fields, log_as: Fields | None) -> Iterator[list[Any]]:
        fields = {"features": snapshot(args[0] if args else next(iter(kwargs.values()), None))}
        results: list[Any] = []
        fields["timestamp"], start = time(), perf_counter()
        try:
            yield results
        except BaseException as error:  # a timeout arrives as a cancellation, and is a failure too
            fields["error"] = type(error).__name__
            raise
        finally:
            fields["latency"] = perf_counter() - start
            try:
                fields.update(read(results[0]) if results else {})
                (log.predictions if batch else log.prediction)(**{**fields, **(log_as or {})})
            except Exception as failure:
                log.count_unreadable(1, failure)

    @functools.wraps(predict)
    def call(*args: Any, log_as: Fields | None = None, **kwargs: Any) -> Any:
        with logged(args, kwargs, log_as) as results:
            results.append(predict(*args, **kwargs))
        return results[0]

    @functools.wraps(predict)
    async def call_async(*args: Any, log_as: Fields | None = None, **kwargs: Any) -> Any:
        with logged(args, kwargs, log_as) as results:
            results.append(await predict(*args, **kwargs))
        return results[0]

    is_async = iscoroutinefunction(predict) or iscoroutinefunction(type(predict).__call__)
    function = _Function(call_async if is_async else call)
    function.recipe = functools.partial(wrap, batch=batch, read=read), (predict, log)
    return function


class _Function(functools.partial[Any]):
    """A function that can be pickled. Being a partial, it is still seen to be async by `inspect`."""

    recipe: tuple[Any, ...]

    def __init__(self, call: Callable[..., Any]) -> None:
        functools.update_wrapper(self, call)
        vars(self).update(vars(call), __qualname__=call.__qualname__.removesuffix(".func"))
        call.__qualname__ = f"{self.__qualname__}.func"  # type: ignore[attr-defined]

    def __get__(self, owner: object, _: object = None) -> Any:
        return self if owner is None else MethodType(self, owner)

    def __reduce__(self) -> tuple[Any, ...]:
        """After `predict = wrap(predict, log)`, pickle cannot find the first `predict` by its name."""
        found: object = sys.modules.get(self.__module__)
        for name in self.func.__qualname__.split("."):
            found = getattr(found, name, None)
        return (_Function, (self.func,)) if found is self.func else self.recipe


class LoggedModel:
    """Stands in for a scikit-learn-style model, and logs the calls of one method.

    Only one, since code that calls both `predict` and `predict_proba` would have each row counted twice.
    With `scores`, `predict` also runs `predict_proba` for the log, which about doubles the model's work.
    """

    def __init__(
        self,
        model: Any,
        log: Collector,
        *,
        method: Literal["predict", "predict_proba"] = "predict",
        scores: bool = False,
    ) -> None:
        self._model, self._log = model, log
        self._remake = functools.partial(type(self), method=method, scores=scores)
        self._call = getattr(model, method)
        self._score = model.predict_proba if scores else None
        self._probabilities = method == "predict_proba"
        self._logged = wrap(self._answer, log, batch=True, read=self._read)
        setattr(self, method, self._serve)

    def __getattr__(self, name: str) -> Any:
        if name == "__deepcopy__":  # the model's own would give a copy that does not log
            raise AttributeError(name)
        found = getattr(object.__getattribute__(self, "_model"), name)
        if name not in _CHAINED:
            return found

        @functools.wraps(found)
        def chained(*args: Any, **kwargs: Any) -> Any:
            result = found(*args, **kwargs)
            return self if result is self._model else result

        return chained

    def __reduce__(self) -> tuple[Any, ...]:
        return self._remake, (self._model, self._log)

    def __sklearn_clone__(self) -> "LoggedModel":
        return self._remake(sys.modules["sklearn.base"].clone(self._model), self._log.__copy__())

    def _serve(self, X: Any, *args: Any, log_as: Fields | None = None, **kwargs: Any) -> Any:
        return self._logged(X, *args, log_as=log_as, **kwargs)[1]

    def _answer(self, X: Any, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
        return snapshot(X) if self._score else None, self._call(X, *args, **kwargs)

    def _read(self, call: tuple[Any, Any]) -> Fields:
        X, result = call
        if self._probabilities:
            return {"scores": self._by_class(result)}
        return {"prediction": result, "scores": self._by_class(self._score(X)) if self._score else None}

    def _by_class(self, probabilities: Any) -> Any:
        if not hasattr(self._model, "classes_") or hasattr(probabilities, "columns"):
            return probabilities
        return {name: probabilities[:, place] for place, name in enumerate(to_list(self._model.classes_))}
