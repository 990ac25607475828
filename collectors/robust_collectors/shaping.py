"""Brings a record to the shape that is sent: named inputs and scores, sampled, with nothing private."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat
from typing import Any

import msgspec

from robust_collectors import tables
from robust_collectors.assignment import fraction
from robust_collectors.notices import Notices, describe
from robust_collectors.privacy import Privacy
from robust_collectors.values import instant, key_text, named
from robust_collectors.wire import Prediction

_FIELDS = Prediction.__struct_fields__
QUANTILE = re.compile(r"quantile_0?[._][0-9]+")
"""A field with a predicted quantile. `quantile_0_9` can be written as a keyword."""
Record = Prediction | dict[str, Any]


class Shaper(msgspec.Struct, kw_only=True):
    feature_names: list[str] | None
    classes: list[Any] | None
    sample: float
    inputs: bool
    privacy: Privacy
    notices: Notices

    @property
    def verbatim(self) -> bool:
        return self.sample == 1 and self.inputs and not self.privacy

    def keeps(self, id: Any) -> bool:
        return self.sample == 1 or fraction("sample", id) < self.sample

    def shape(self, record: Prediction, others: Mapping[str, Any]) -> Record | None:
        """Change the record in place. None if it is not in the sample."""
        if not self.keeps(record.id if record.outcome_id is None else record.outcome_id):
            return None
        features = self._named(record.features, self.feature_names) if self.inputs else None
        scores = self._named(record.scores, self.classes)
        quantiles = {}
        for name, value in others.items():
            if name.startswith("score_") and not self.privacy.covers(name):
                scores = {**(scores or {}), name.removeprefix("score_"): value}
            elif QUANTILE.fullmatch(name) and not self.privacy.covers(name):
                quantiles[name] = value
            elif isinstance(features, list):
                self.notices.add("mixed", f"{name} is left out, as the other inputs have no names")
            elif self.inputs:
                features = {**(features or {}), name: value}
        if isinstance(scores, dict):
            scores = {key_text(name): score for name, score in scores.items()}
        record.features, record.scores = features, scores
        if self.privacy:  # an answer may repeat the request
            record.features = self.privacy.apply(features)
            record.prediction, record.outcome = map(self.privacy.screen, (record.prediction, record.outcome))
        if isinstance(record.error, BaseException):
            record.error = type(record.error).__name__  # its message may quote an input
        if not quantiles:
            return record
        return {name: its for name in _FIELDS if (its := getattr(record, name)) is not None} | quantiles

    def shape_note(self, note: dict[str, Any]) -> dict[str, Any]:
        """An outcome or a measurement."""
        note["timestamp"] = instant(note["timestamp"])
        if "outcome" in note and self.privacy:
            note["outcome"] = self.privacy.screen(note["outcome"])
        return note

    def shape_many(self, fields: Mapping[str, Any], part: slice) -> Sequence[Record]:
        """The records of one slice of a batch. `fields` has `id` as a list for this slice alone."""
        columns: dict[str, Iterable[Any]] = {"id": fields["id"]}
        for name, column in fields.items():
            if name == "features":
                columns[name] = tables.rows(
                    column if self.inputs else None, part, self.feature_names, self._named
                )
            elif name == "scores":
                columns[name] = tables.rows(column, part, self.classes, self._named, tables.cells)
            elif name not in _FIELDS and not name.startswith("score_"):
                columns[name] = tables.input_cells(column, part)
            elif name != "id":
                columns[name] = tables.cells(column, part)
        columns["timestamp"] = map(instant, columns["timestamp"])
        records = list(map(Prediction, *(columns.pop(name, repeat(None)) for name in _FIELDS)))
        if self.verbatim and not columns and fields.get("scores") is None and fields.get("error") is None:
            return records
        others = tables.dicts(list(columns), zip(*columns.values(), strict=True)) if columns else repeat({})
        return list(filter(None, map(self.shape, records, others)))

    def _named(self, values: Any, names: list[Any] | None) -> Any:
        try:
            return named(values, names)
        except Exception as error:  # the rest of the record is still worth having
            self.notices.add("shape", f"inputs or scores were left out of a record: {describe(error)}")
            return None
