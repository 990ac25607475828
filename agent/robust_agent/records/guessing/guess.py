"""A model's configuration, guessed from a sample of its records."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from msgspec.structs import asdict, replace

from robust_agent.config.schema import Features, Model
from robust_agent.core.errors import UserError
from robust_agent.records.clean import clean_predictions
from robust_agent.records.features import Kind, features_of, input_kinds
from robust_agent.records.guessing.guess_task import Evidence, guess_task
from robust_agent.records.guessing.own_names import find_by_content
from robust_agent.records.guessing.usual_names import find_columns, score_groups
from robust_agent.records.layout import lay_out, unnested
from robust_agent.records.objects import named_entries, usual_entries
from robust_agent.records.remarks import left_out
from robust_agent.records.residuals import holds_residuals
from robust_agent.records.timestamps import read_timestamps
from robust_agent.values.cells import as_text, is_empty, sample
from robust_agent.values.columns import CLASS_SCORE, INPUT, WEIGHT
from robust_agent.values.numbers import read_numbers
from robust_agent.values.problems import Problems
from robust_agent.values.spelling import fold

_SAMPLE_CELLS = 5_000_000
_NO_OUTPUTS = "no column looks like the model's prediction or score"


class NoOutputs(UserError):
    """The sample holds nothing that the model said."""


@dataclass(frozen=True)
class Guess:
    model: Model
    notes: list[str]
    """A sentence for each thing guessed."""


def guess_model(frame: pl.DataFrame, *, may_be_training_set: bool = False) -> Guess:
    if frame.is_empty():
        raise UserError("the sample has no rows")
    columns = _with_usual_entries(unnested(frame))
    evidence = Evidence(find_columns(columns), score_groups(columns))
    if "error" in evidence.fields and holds_residuals(evidence.fields):
        evidence.spare.append(evidence.fields.pop("error").name)
        evidence.notes.append("The column `error` holds residuals, so it does not mark failed calls.")
    taken = {c.name for group in (evidence.fields, *evidence.groups) for c in group.values()}
    taken.update(evidence.spare)
    find_by_content(evidence, [c for c in columns if c.name not in taken and not c.name.startswith(INPUT)])
    if not (logged := evidence.has_outputs()):
        _take_for_training_set(evidence, may_be_training_set)
    model = guess_task(evidence)
    if model.task == "regression":
        evidence.fields = {
            field: c for field, c in evidence.fields.items() if field not in ("score", "scores")
        }
    model = replace(model, columns=_renames(evidence), time_format=_time_format(evidence, model))
    if WEIGHT in evidence.fields:
        evidence.notes.append(f"Each row stands for as many rows as its `{WEIGHT}` says.")
    if logged:
        _note_missing_fields(evidence)
    return Guess(replace(model, features=_features(frame, evidence, model)), evidence.notes)


def _with_usual_entries(columns: list[pl.Series]) -> list[pl.Series]:
    flat = {column.name: column for column in columns if not column.name.startswith(INPUT)}
    return [*columns, *named_entries(flat, usual_entries(flat)[0]).values()]


def unknown_to(guess: Guess, reference: pl.DataFrame, current: pl.DataFrame) -> list[str]:
    """A note of the inputs that only the current rows have."""
    known, later = (lay_out(frame.head(1_000), guess.model).inputs for frame in (reference, current))
    folded = set(map(fold, known))
    return _not_compared([name for name in later if fold(name) not in folded])


def took_an_input_for_an_answer(guess: Guess, current: pl.DataFrame) -> bool:
    """As a training set's `rain_probability`, which the current rows have beside the model's own answer."""
    names, renames = set(map(fold, current.columns)), guess.model.columns
    return any(
        field in renames and {field, fold(renames[field])} <= names for field in ("prediction", "score")
    )


def _not_compared(names: list[str]) -> list[str]:
    return [f"Not compared, as the reference lacks them: {', '.join(names)}."] if names else []


def limited_to(training_set: pl.DataFrame, guess: Guess) -> Guess:
    """An input that the reference lacks would only seem to have appeared."""
    known, features = lay_out(training_set, guess.model).inputs, guess.model.features or Features()
    kept = {kind: tuple(name for name in names if name in known) for kind, names in asdict(features).items()}
    notes = _not_compared([name for name in features.names if name not in known])
    return Guess(replace(guess.model, features=Features(**kept)), guess.notes + notes)


def _take_for_training_set(evidence: Evidence, allowed: bool) -> None:
    if not allowed:
        raise NoOutputs(f"{_NO_OUTPUTS}; name one `prediction` or `score`")
    if "outcome" not in evidence.fields:
        raise NoOutputs(
            f"{_NO_OUTPUTS}, or like the true answer, so the task is unknown. In logged rows, name one "
            "`prediction` or `score`; in a training set, name the label `outcome`. Or start from a file of "
            "logged rows, and give this one as the model's `reference`"
        )
    evidence.notes.append(
        f"As {_NO_OUTPUTS}, this is taken for a training set: it shows how the inputs drift, but not how "
        "good the model was. For that, and for `max_drop` goals, add a column `prediction` or `score`."
    )


def _renames(evidence: Evidence) -> dict[str, str]:
    renames = {
        field: column.name.strip()
        for field, column in evidence.fields.items()
        if fold(column.name) != fold(field) and not column.name.startswith(CLASS_SCORE)
    }
    if renames:
        evidence.notes.append(f"Read {_some([f'{column} as {field}' for field, column in renames.items()])}.")
    return renames


def _time_format(evidence: Evidence, model: Model) -> str | None:
    """Only what the sample settles: one day past the 12th tells the day from the month."""
    if "timestamp" not in evidence.fields:
        return None
    column = sample(evidence.fields["timestamp"])
    readable = _readable_times(column, model)
    if readable > 0.9:
        return None
    numbers = read_numbers(column).values
    if not np.isnan(numbers).all():
        days = np.nanmin(numbers) >= 20_000 and np.nanmax(numbers) < 80_000
        formats = ["spreadsheet_days" if days else "epoch_seconds"]
    else:
        formats = _numeric_date_formats(as_text(column)[0])
    shares = {option: _readable_times(column, replace(model, time_format=option)) for option in formats}
    best = [option for option in formats if shares[option] == max(shares.values()) > max(readable, 0.9)]
    if len(best) == 1:
        evidence.notes.append(f"Times are read as {best[0]}.")
        return best[0]
    choices = " or ".join(f'"{option}"' for option in best) or "to their strftime codes"
    evidence.notes.append(f"The sample does not settle how to read its times: set time_format {choices}.")
    return None


def _numeric_date_formats(example: str) -> list[str]:
    """The date's part is enough: the time of day is read in any usual form."""
    day = example.split()[0] if example.strip() else ""
    mark = next((mark for mark in "/-." if mark in day), "/")
    year = "%Y" if len(day.split(mark)[-1]) >= 4 else "%y"
    return [mark.join((first, second, year)) for first, second in (("%d", "%m"), ("%m", "%d"))]


def _readable_times(column: pl.Series, model: Model) -> float:
    problems = Problems(len(column))
    read_timestamps(column, model, problems)
    return float(problems.good.mean())


def _note_missing_fields(evidence: Evidence) -> None:
    consequences = {
        "id": "later outcomes cannot be joined to these rows",
        "timestamp": "rows are dated when they are ingested",
        "outcome": "performance waits for `ingest --outcomes`",
    }
    evidence.notes += [
        f"There is no {field}, so {so}." for field, so in consequences.items() if field not in evidence.fields
    ]


def _features(frame: pl.DataFrame, evidence: Evidence, model: Model) -> Features:
    rows = np.linspace(0, frame.height - 1, min(frame.height, max(1000, _SAMPLE_CELLS // frame.width)))
    # Times that await their format must not cost the sample its rows.
    times = [evidence.fields["timestamp"].name] if "timestamp" in evidence.fields else []
    some = frame[rows.astype(np.uint32)].drop(times, strict=False)
    cleaned = clean_predictions(some, model, now=0, as_reference=True)
    if cleaned.rejects:
        first = cleaned.rejects[0].reason
        problem = f"{len(cleaned.rejects):,} of {len(rows):,} rows cannot be read; the first: {first}"
        if cleaned.rows.is_empty():
            raise UserError(problem)
        evidence.notes.append(f"{problem}.")
    if 2 * cleaned.rows["error"].count() > cleaned.rows.height:
        evidence.notes.append("Most rows have an `error`, which marks a failed call: rename it if it is not.")
    kinds = input_kinds(cleaned.rows)
    # A column with no value at all is not stored.
    kinds |= {name: "empty" for name, column in lay_out(some, model).inputs.items() if is_empty(column)}
    for column in evidence.fields.values():
        if "." in column.name:
            kinds.pop(column.name, None)
    if spare := [name for name in evidence.spare if kinds.pop(name.strip(), None)]:
        evidence.notes.append(
            f"Stored but not monitored, as they may be answers, not inputs: {', '.join(spare)}."
        )
    kinds |= dict.fromkeys(_codes_kept_as_text(frame, kinds), "categorical")
    features = features_of(kinds)
    for kind in ("numeric", "categorical", "vector"):
        if names := getattr(features, kind):
            evidence.notes.append(f"{kind.capitalize()} inputs: {_some(names)}.")
    evidence.notes += left_out(kinds)
    return features


def _codes_kept_as_text(frame: pl.DataFrame, kinds: dict[str, Kind]) -> list[str]:
    """In a file that has types, digits were stored as text on purpose."""
    if not any(dtype.is_numeric() for dtype in frame.dtypes):
        return []
    return [
        column.name
        for column in frame
        if kinds.get(column.name) == "numeric"
        and isinstance(column.dtype, pl.String | pl.Categorical | pl.Enum)
        and as_text(column).str.contains("^[0-9]+$").all()
        and column.n_unique() <= 200
    ]


def _some(names: list[str] | tuple[str, ...]) -> str:
    return ", ".join(names[:12]) + (f" and {len(names) - 12:,} more" if len(names) > 12 else "")
