"""What must hold within one model's configuration."""

import re
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo, available_timezones

from msgspec.structs import replace

from robust_agent.config.document import Place, read_number
from robust_agent.config.features import check_features, check_sliceable
from robust_agent.config.fields import class_score_fields, named_inputs
from robust_agent.config.goals import checked_goals
from robust_agent.config.rules import (
    check_allowed,
    check_distinct,
    check_positive,
    declared_class,
)
from robust_agent.config.schema import Model, Period, Pull
from robust_agent.config.source import nearest, quoted
from robust_agent.core.errors import UserError
from robust_agent.core.times import parse_instant
from robust_agent.values.columns import RECORD_FIELDS
from robust_agent.values.spelling import canonical

MAX_CLASSES = 10_000
NUMBER_FORMATS = ("epoch_seconds", "spreadsheet_days")
"""The values of `time_format` that say what a number counts."""
_TASKS_OF_SCORES: dict[str | None, tuple[str, ...]] = {
    "confidence": ("binary", "multiclass"),
    "other_class": ("binary",),
    **dict.fromkeys(("logits", "percentages", "log_probabilities"), ("binary", "multiclass", "multilabel")),
}


def check_model_name(name: str) -> None:
    """A name goes into URLs, file names and Prometheus labels."""
    if not re.fullmatch(r"\w[\w .@+-]{0,127}(?<! )", name):
        raise UserError(
            "a model's name is up to 128 letters, digits, spaces and `_.@+-`, with no symbol first"
        )


def checked_model(name: str, model: Model, folder: Path, place: Place) -> Model:
    """The model with its classes spelled as declared and its reference's path absolute."""
    try:
        check_model_name(name)
    except UserError as error:
        raise place.error(str(error)) from None
    for check in (_check_task, _check_classes, _check_times, _check_inputs, _check_domain, _check_columns):
        check(model, place)
    check_positive(model.cadence, place / "cadence")
    check_positive(model.kserve.wait, place / "kserve" / "wait")
    if model.outcomes.pull:
        check_positive(model.outcomes.pull.every, place / "outcomes" / "pull" / "every")
    check_positive(model.drift.false_alarm_rows, place / "drift" / "false_alarm_rows")
    check_positive(model.drift.min_shift, place / "drift" / "min_shift")
    return replace(
        model,
        positive=model.positive and declared_class(model.positive, model.classes, place / "positive"),
        reference=_reference(model, folder, place / "reference"),
        outcomes=replace(
            model.outcomes,
            default=_default_outcome(model, place / "outcomes" / "default"),
            pull=_pull(model.outcomes.pull, folder),
        ),
        goals=checked_goals(model, place / "goals"),
    )


def _check_task(model: Model, place: Place) -> None:
    misplaced = {
        "classes": model.classes and model.task == "regression",
        "positive": model.positive is not None and model.task != "binary",
        "threshold": model.threshold is not None and model.task not in ("binary", "multilabel"),
        "scores": model.task not in _TASKS_OF_SCORES.get(model.scores, (model.task,)),
        "predictions": model.predictions == "indices" and model.task not in ("binary", "multiclass"),
        "output_range": model.output_range and model.task != "regression",
    }
    for key, wrong in misplaced.items():
        if wrong:
            raise (place / key).error(f"does not apply to a {model.task} task")
    if model.threshold is not None and model.scores != "logits" and not 0 <= model.threshold <= 1:
        raise (place / "threshold").error("must lie from 0 to 1, unless the model has `scores: logits`")
    bounds = model.output_range
    if bounds and (bounds.min is None or bounds.max is None or bounds.min >= bounds.max):
        raise (place / "output_range").error("needs a min, and a max above it")


def _check_classes(model: Model, place: Place) -> None:
    if model.task == "regression":
        return
    count = len(model.classes)
    if model.task == "binary" and count != 2:
        raise (place / "classes").error(f"a binary task needs two, like [stay, leave]; it has {count}")
    if not 2 <= count <= MAX_CLASSES:
        raise (place / "classes").error(
            f"a {model.task} task needs 2 to {MAX_CLASSES:,}, like [cat, dog, bird]; it has {count:,}"
        )
    check_distinct([canonical(name) or "" for name in model.classes], place / "classes")
    if model.task == "binary" and not model.positive:
        raise (place / "positive").error(
            f"is required: the class that the score stands for, {' or '.join(model.classes)}"
        )


def _check_times(model: Model, place: Place) -> None:
    if model.timezone != "UTC" and not _is_zone(model.timezone):
        zones = sorted(available_timezones())
        city = [zone for zone in zones if zone.lower().endswith(f"/{model.timezone.lower()}")]
        hint = nearest(city[0] if city else model.timezone, zones)
        hint = hint if hint.endswith("?") else "write it like Europe/Paris or UTC"
        raise (place / "timezone").error(f"{quoted(model.timezone)} is not a time zone; {hint}")
    if model.time_format not in (None, *NUMBER_FORMATS) and not _holds_a_date(model.time_format or ""):
        raise (place / "time_format").error(
            'must give a year, month and day in strftime codes, like "%d/%m/%Y %H:%M", '
            f"or be {' or '.join(NUMBER_FORMATS)}"
        )


def _is_zone(name: str) -> bool:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        return False
    return name not in ("localtime", "posixrules", "Factory")


def _holds_a_date(time_format: str) -> bool:
    moment = datetime(2027, 11, 23, tzinfo=ZoneInfo("UTC"))
    try:
        return datetime.strptime(moment.strftime(time_format), time_format).date() == moment.date()
    except (ValueError, re.error):
        return False


def _check_inputs(model: Model, place: Place) -> None:
    check_distinct(model.segments, place / "segments")
    if model.features:
        check_features(model.features, place / "features")
    for index, name in enumerate(model.segments):
        check_sliceable(name, model.features, place / "segments" / index)


def _check_domain(model: Model, place: Place) -> None:
    for name, allowed in model.domain.items():
        here = place / "domain" / name
        check_allowed(name, allowed, model, here)
        numeric = model.features and name in model.features.numeric
        if numeric and isinstance(allowed, tuple) and len(allowed) == 2 and allowed != ("0", "1"):
            raise here.error("a list names the only values allowed; write a range as {min: ..., max: ...}")


def _check_columns(model: Model, place: Place) -> None:
    valid = dict.fromkeys((*RECORD_FIELDS, *class_score_fields(model), *named_inputs(model)))
    fields: dict[str, str] = {}
    for field, column in model.columns.items():
        here = place / "columns" / field
        if field not in valid and column in valid:
            raise here.error(f"the field comes first, then the file's name for it: `{column}: {field}`")
        if field not in valid:
            raise here.error(f"is not a record field or a listed input; {nearest(field, valid)}")
        if not column.strip():
            raise here.error("needs the name of a column")
        if fields.setdefault(column, field) != field:
            raise here.error(f"the column {quoted(column)} is already read as {fields[column]}")


def _reference(model: Model, folder: Path, place: Place) -> str | Period | None:
    reference = model.reference
    if isinstance(reference, Period):
        since = _instant(reference.since, model.timezone, place / "since")
        if since >= _instant(reference.until, model.timezone, place / "until"):
            raise place.error("since must come before until")
        return reference
    if reference is None or reference.lower() in ("none", ""):
        return None
    return str(folder / Path(reference).expanduser())


def _pull(pull: Pull | None, folder: Path) -> Pull | None:
    if pull is None or not pull.database.startswith("sqlite:///"):
        return pull
    return replace(pull, database=f"sqlite:///{folder / pull.database.removeprefix('sqlite:///')}")


def _instant(text: str, zone: str, place: Place) -> int:
    """A span back from now is refused: the reference would move with the clock."""
    try:
        return parse_instant(datetime.fromisoformat(text), 0, zone)
    except ValueError:
        raise place.error(f"{quoted(text)} is not an ISO 8601 time, like 2027-01-31") from None


def _default_outcome(model: Model, place: Place) -> str | tuple[str, ...] | None:
    default = model.outcomes.default
    if default is None:
        return None
    if model.task == "multilabel":
        labels = (default,) if isinstance(default, str) else default
        return tuple(declared_class(label, model.classes, place) for label in labels)
    if not isinstance(default, str):
        raise place.error(f"a {model.task} task has one outcome, not a list")
    if model.task != "regression":
        return declared_class(default, model.classes, place)
    read_number(default, float, place)
    return default
