"""Putting blocks of inputs to one version of a model."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from robust_agent.config.document import Place
from robust_agent.config.rules import check_positive
from robust_agent.config.schema import Model
from robust_agent.core.arrays import Flags, Rows
from robust_agent.records.clean import clean_predictions
from robust_agent.records.frames import concat
from robust_agent.records.meanings import as_benchmarked
from robust_agent.records.observe import to_rows
from robust_agent.sections.benchmarks.columns import read_columns
from robust_agent.sections.benchmarks.datasets.data import Block, Truth
from robust_agent.sections.benchmarks.functions import Importer, ModelFailure, Refusal, guarded
from robust_agent.sections.benchmarks.outputs import as_records
from robust_agent.sections.benchmarks.servers import Server
from robust_agent.sections.benchmarks.spec import VersionSpec
from robust_agent.values.cells import shortened
from robust_agent.values.spelling import storable

_SPLIT_INTO = 8
_FAILURE_CHARS = 200


class Reply(NamedTuple):
    rows: pl.DataFrame
    """Clean, one for each row of the block. `prediction` is null where it failed or was `refused`."""
    failure: str | None
    refusal: str | None


@dataclass(frozen=True)
class Version:
    source: str
    ask: Callable[[Any], object]
    as_array: bool = False
    prepare: Callable[[Any], Any] | None = None
    as_list: bool = False
    """The table is one column of texts."""

    def reply(self, block: Block, model: Model, batch_size: int) -> Reply:
        batches = (block[start : start + batch_size] for start in range(0, len(block), batch_size))
        records = concat([frame for batch in batches for frame in self._records(batch, model)])
        cleaned = clean_predictions(records.drop("refused", strict=False), model, now=0)
        refused = records.get_column("refused", default=pl.repeat(False, len(block), eager=True))
        every_row = pl.DataFrame({"row": np.arange(len(block)), "refused": refused.fill_null(False)})
        rows = every_row.join(cleaned.rows, on="row", how="left", maintain_order="left")
        errors, refusals = (
            rows["error"].filter(rows["refused"] == flag).drop_nulls() for flag in (False, True)
        )
        causes = [*errors.head(1), *(_unusable(r.reason) for r in cleaned.rejects[:1])]
        return Reply(rows, _first(causes), _first(refusals))

    def _records(self, batch: Block, model: Model) -> Iterator[pl.DataFrame]:
        """A batch that fails is split, so that one bad row does not count against its neighbours."""
        try:
            yield as_records(self.ask(self._prepared(batch)), len(batch), model)
        except ModelFailure as failure:
            if len(batch) == 1:
                cause = storable(" ".join(str(failure).split()))
                yield pl.DataFrame({"error": [cause], "refused": [isinstance(failure, Refusal)]})
                return
            step = -(-len(batch) // _SPLIT_INTO)
            for start in range(0, len(batch), step):
                yield from self._records(batch[start : start + step], model)

    def _prepared(self, batch: Block) -> Any:
        """Always a copy: a model that works in place must not alter what the next one gets."""
        given: Any
        if not isinstance(batch, pl.DataFrame):
            given = batch.copy()
        elif self.as_array:
            given = batch.to_numpy(order="c").copy()
        else:
            given = batch.to_series().to_list() if self.as_list else batch.clone()
        return guarded(self.prepare, given) if self.prepare else given


def of_function(function: Callable[[Any], Any], source: str) -> Version:
    return Version(source, partial(guarded, function))


def open_version(given: str | VersionSpec, place: Place, importer: Importer, stack: ExitStack) -> Version:
    """A server's connection is closed with `stack`."""
    spec = given
    if isinstance(spec, str):
        spec = VersionSpec(url=spec) if "://" in spec else VersionSpec(call=spec)
    if spec.url and not spec.call:
        check_positive(spec.timeout, place / "timeout")
        server = stack.enter_context(closing(Server(spec.url, spec, place)))
        version = Version(server.source, server)
    elif spec.call and not (spec.url or spec.protocol or spec.token_env or spec.tensor):
        version = of_function(importer.find(spec.call, place), spec.call)
    else:
        raise place.error("takes either `call`, or `url` with its `protocol`, `token_env` and `tensor`")
    prepare = importer.find(spec.prepare, place / "prepare") if spec.prepare else None
    return replace(version, as_array=spec.as_array, prepare=prepare)


class Answers(NamedTuple):
    """One version's answers to a whole data set."""

    rows: Rows
    failure: str | None
    refused: Flags
    refusal: str | None


def joined(replies: Sequence[Reply], truth: Truth, model: Model) -> Answers:
    """A classifier that fails has answered wrongly: leaving the row out would reward failing on hard ones."""
    frame = concat([reply.rows for reply in replies])
    rows = to_rows(frame, as_benchmarked(model, frame), own=False)
    failed, predicted, answered = ~rows.answered, rows.predicted.copy(), rows.answered
    if (wrong := model.as_task().wrong(truth.outcome[failed & truth.labelled])) is not None:
        predicted[failed & truth.labelled], answered = wrong, answered | truth.labelled
    failure, refusal = _first(r.failure for r in replies), _first(r.refusal for r in replies)
    known = Rows(**{name: its for name, its in vars(truth).items() if name != "logged"})
    scored = replace(known, predicted=predicted, answered=answered, labelled=answered & truth.labelled)
    scored = replace(
        scored, scores=rows.scores, failed=failed, own=read_columns(frame, rows, truth.logged, model)
    )
    return Answers(scored, failure, frame["refused"].to_numpy(), refusal)


def _first(causes: Iterable[str | None]) -> str | None:
    return next((shortened(cause, _FAILURE_CHARS) for cause in causes if cause), None)


def _unusable(reason: str) -> str:
    empty = reason.endswith(("is empty", "`columns: {prediction: NAME}`"))
    return "its answer is empty or NaN" if empty else f"its answer cannot be used: {reason}"
