"""What must hold within one model's configuration."""

import re
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from zoneinfo import ZoneInfo, available_timezones

from msgspec.structs import replace

from robust_agent.config.document import Place, check_distinct, read_number
from robust_agent.config.domain import check_vector_domain
from robust_agent.config.features import check_features, check_sliceable
from robust_agent.config.goals import checked_goals
from robust_agent.config.metrics import checked_metrics
from robust_agent.config.rules import check_allowed, check_positive, declared_class
from robust_agent.config.schema import Media, Model, Period, Pull, misplaced_settings
from robust_agent.config.source import nearest, quoted
from robust_agent.core.errors import UserError
from robust_agent.core.times import parse_instant
from robust_agent.tasks import TASKS
from robust_agent.values.spelling import canonical, classes_of, fold

NUMBER_FORMATS = ("epoch_seconds", "spreadsheet_days")
"""The values of `time_format` that say what a number counts."""
_MOST_EDGES = 99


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
    model = _with_checked_task(model, place)
    model = replace(model, metrics=checked_metrics(model, place / "metrics"))
    for check in (_check_times, _check_inputs, _check_baseline, _check_domain, _check_columns):
        check(model, place)
    _check_out_of_scope(model, place / "outcomes" / "out_of_scope")
    check_positive(model.cadence, place / "cadence")
    check_positive(model.kserve.wait, place / "kserve" / "wait")
    if model.outcomes.pull:
        check_positive(model.outcomes.pull.every, place / "outcomes" / "pull" / "every")
    check_positive(model.drift.false_alarm_rows, place / "drift" / "false_alarm_rows")
    check_positive(model.drift.min_shift, place / "drift" / "min_shift")
    return replace(
        model,
        reference=_reference(model, folder, place / "reference"),
        outcomes=replace(
            model.outcomes,
            default=_default_outcome(model, place / "outcomes" / "default"),
            pull=_pull(model.outcomes.pull, folder),
        ),
        goals=checked_goals(model, place / "goals"),
        media=_media(model.media, folder, place / "media"),
    )


def _with_checked_task(model: Model, place: Place) -> Model:
    for key in misplaced_settings(model):
        raise (place / key).error(f"does not apply to a {model.task} task")
    check_distinct([canonical(name) or "" for name in model.classes], place / "classes")
    if model.k is not None:
        check_positive(model.k, place / "k")
    for key, fault in TASKS[model.task].faults(model):
        raise (place / key).error(fault)
    bounds = model.output_range
    if bounds and (bounds.min is None or bounds.max is None or bounds.min >= bounds.max or bounds.quantile):
        raise (place / "output_range").error("needs a min, and a max above it")
    positive = model.positive and declared_class(model.positive, model.classes, place / "positive")
    return replace(model, positive=positive)


def _check_out_of_scope(model: Model, place: Place) -> None:
    values = model.outcomes.out_of_scope
    if values and not model.classes:
        raise place.error(f"does not apply to a {model.task} task, which has no classes")
    check_distinct([canonical(value) or "" for value in values], place)
    for index, value in enumerate(values):
        if classes_of(model.classes).place(value) is not None:
            raise (place / index).error(f"{quoted(value)} is one of the classes, so the model can give it")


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
    check_distinct(model.listed_segments, place / "segments")
    if model.features:
        check_features(model.features, place / "features")
    for index, name in enumerate(model.listed_segments):
        check_sliceable(name, model.features, place / "segments" / index)
        if name in model.bands:
            _check_bands(name, model, place / "segments" / index / "bands")


def _check_bands(name: str, model: Model, place: Place) -> None:
    edges = model.bands[name]
    if not 0 < len(edges) <= _MOST_EDGES:
        raise place.error(f"takes 1 to {_MOST_EDGES} numbers, the edges between the bands, like [30, 60]")
    if any(low >= high for low, high in pairwise(edges)):
        raise place.error("each edge must be above the one before it")
    if model.features and name in model.features.categorical:
        raise place.error(f"{quoted(name)} is categorical, and only a number has bands")


def _check_baseline(model: Model, place: Place) -> None:
    if model.baseline is not None and fold(model.baseline) in ("", *model.record_fields):
        raise (place / "baseline").error("must name the input that holds the forecast to beat")


def _check_domain(model: Model, place: Place) -> None:
    for name, allowed in model.domain.items():
        here = place / "domain" / name
        if check_vector_domain(name, allowed, model, here):
            continue
        check_allowed(name, allowed, model, here)
        numeric = model.features and name in model.features.numeric
        if numeric and isinstance(allowed, tuple) and len(allowed) == 2 and allowed != ("0", "1"):
            raise here.error("a list names the only values allowed; write a range as {min: ..., max: ...}")


def _check_columns(model: Model, place: Place) -> None:
    valid = dict.fromkeys((*model.record_fields, *model.named_inputs))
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


def _media(media: Media, folder: Path, place: Place) -> Media:
    hosts = tuple(host.lower().rstrip("/") for host in media.hosts)
    hosts = tuple(host if "://" in host else f"https://{host}" for host in hosts)
    if not all(re.fullmatch(r"https?://[a-z0-9.-]+(:\d{1,5})?", host) for host in hosts):
        raise (place / "hosts").error("write each like https://images.example.com, with no path or wildcard")
    if media.folder == "":
        raise (place / "folder").error("is empty")
    return Media(media.folder and str(folder / Path(media.folder).expanduser()), hosts)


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
    task, default = model.as_task(), model.outcomes.default
    if default is None:
        return None
    values = (default,) if isinstance(default, str) else default
    if values is default and (task.exclusive or task.numeric):
        raise place.error(f"a {model.task} task has one outcome, not a list")
    if task.numeric:
        read_number(values[0], float, place)
    if not model.classes:
        return default
    declared = tuple(declared_class(value, model.classes, place) for value in values)
    return declared[0] if task.exclusive else declared
