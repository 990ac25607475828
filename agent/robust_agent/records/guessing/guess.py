"""A model's configuration, guessed from a sample of its records."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from msgspec.structs import asdict, replace

from robust_agent.config.schema import Features, Model
from robust_agent.core.errors import UserError
from robust_agent.records.clean import clean_predictions
from robust_agent.records.features import Kind, input_kinds
from robust_agent.records.guessing.own_names import find_by_content
from robust_agent.records.guessing.quantiles import find_quantiles, surround
from robust_agent.records.guessing.usual_names import find_columns, score_groups
from robust_agent.records.layout import holds_residuals, lay_out, unnested
from robust_agent.records.objects import named_entries, usual_entries
from robust_agent.records.remarks import left_out
from robust_agent.records.timestamps import read_timestamps
from robust_agent.tasks import TASKS
from robust_agent.tasks.classifier import MAX_CLASSES
from robust_agent.tasks.sample import Sample, are_words, in_order, seen_classes
from robust_agent.tasks.scores import pairing
from robust_agent.values.answers import at_indices, class_indices, class_places
from robust_agent.values.cells import as_text, distinct, is_empty, only
from robust_agent.values.cells import sample as some
from robust_agent.values.columns import CLASS_SCORE, INPUT, WEIGHT
from robust_agent.values.numbers import read_numbers
from robust_agent.values.problems import Problems
from robust_agent.values.quantiles import meant_field, quantile_field
from robust_agent.values.spelling import FLAGS, fold

_SAMPLE_CELLS = 5_000_000
_NO_OUTPUTS = "no column looks like the model's prediction or score"


class NoOutputs(UserError):
    """The sample holds nothing that the model said."""


@dataclass(frozen=True)
class Guess:
    model: Model
    notes: list[str]
    """A sentence for each thing guessed."""
    doubtful: Sequence[str] = ()
    """Columns that may be the outcome, and are left among the inputs."""


def guess_model(
    frame: pl.DataFrame, *, may_be_training_set: bool = False, outcome: str | None = None
) -> Guess:
    """`outcome` is what the user says: a column's name, or `none`."""
    if frame.is_empty():
        raise UserError("the sample has no rows")
    columns = _with_usual_entries(unnested(frame))
    told = {} if outcome is None else _told_outcome(columns, outcome)
    columns = [column for column in columns if column is not told.get("outcome")]
    sample = Sample(find_columns(columns), score_groups(columns))
    if outcome is not None:
        sample.fields = {field: c for field, c in sample.fields.items() if field != "outcome"} | told
    if "error" in sample.fields and holds_residuals(sample.fields):
        sample.spare.append(sample.fields.pop("error").name)
        sample.notes.append("The column `error` holds residuals, so it does not mark failed calls.")
    taken = {c.name for group in (sample.fields, *sample.groups) for c in group.values()}
    quantiles = find_quantiles([c for c in columns if c.name not in taken], sample.fields)
    taken.update(sample.spare, (column.name for column in quantiles.values()))
    if by_median := 0.5 in quantiles and not sample.has_outputs():
        sample.fields["prediction"] = quantiles[0.5]
    sample.others = [c for c in columns if c.name not in taken]
    doubtful = find_by_content(sample, sample.others, outcome=outcome is None)
    if not (logged := sample.has_outputs()):
        _take_for_training_set(sample, may_be_training_set)
    # Counts of a few units a day would pass for classes.
    is_forecast = "prediction" in sample.fields and surround(quantiles, sample.fields["prediction"])
    model = Model(task="regression") if is_forecast and "score" not in sample.fields else _guess_task(sample)
    if not model.as_task().score_fields(model):
        sample.fields = {name: c for name, c in sample.fields.items() if name not in ("score", "scores")}
    if quantiles and model.as_task().numeric:
        model = _with_quantiles(model, sample, quantiles, by_median)
    model = replace(model, columns=_renames(sample), time_format=_time_format(sample, model))
    if WEIGHT in sample.fields:
        sample.notes.append(f"Each row stands for as many rows as its `{WEIGHT}` says.")
    if logged:
        _note_missing_fields(sample, model)
    return Guess(replace(model, features=_features(frame, sample, model)), sample.notes, doubtful)


def _with_quantiles(model: Model, sample: Sample, found: dict[float, pl.Series], by_median: bool) -> Model:
    names = {column.name.removeprefix(INPUT): (level, column) for level, column in found.items()}
    sample.fields |= {quantile_field(at): its for name, (at, its) in names.items() if not meant_field(name)}
    sample.notes.append(f"Predicted quantiles: {_some(list(names))}.")
    if by_median:
        del sample.fields["prediction"]
        sample.notes.append("The median stands for the prediction.")
    return replace(model, quantiles=tuple(found))


def _told_outcome(columns: list[pl.Series], name: str) -> dict[str, pl.Series]:
    flat = {fold(column.name): column for column in columns if not column.name.startswith(INPUT)}
    if fold(name) in flat:
        return {"outcome": flat[fold(name)]}
    if fold(name) != "none":
        raise UserError(f"no column is named {name!r}; there are {_some([c.name for c in flat.values()])}")
    if "outcome" in flat:
        raise UserError("a column named `outcome` is always the outcome; rename it if it is an input")
    return {}


def _guess_task(sample: Sample) -> Model:
    """From the model's outputs or, failing those, from the outcomes."""
    if _prediction_is_a_score(sample.fields):
        sample.fields["score"] = sample.fields.pop("prediction")
    indexed = _name_indices(sample)
    _spell_flags_alike(sample.fields)
    tasks = sorted(TASKS.items(), key=lambda item: item[1].guess_rank)
    model = next(filter(None, (task.guess(sample, Model(task=kind)) for kind, task in tasks)))
    return (
        replace(model, classes=indexed, predictions="indices")
        if indexed and {*model.classes} == {*indexed}
        else model
    )


def _prediction_is_a_score(fields: dict[str, pl.Series]) -> bool:
    if "score" in fields or not {"prediction", "outcome"} <= fields.keys():
        return False
    values = read_numbers(some(fields["prediction"])).values
    chances = ((values > 0) & (values < 1)).any() and not ((values < 0) | (values > 1)).any()
    return bool(chances) and len(seen_classes(fields["outcome"])) == 2


def _spell_flags_alike(fields: dict[str, pl.Series]) -> None:
    """`true` beside `t` is one class. The spelling that is kept must be one that reads the other."""
    answers = {name: fields[name] for name in ("prediction", "outcome") if name in fields}
    if any(len(distinct(column.head(200)).values) > 20 for column in answers.values()):
        return  # Quantities, whose every value would be spelt out.
    seen = [{text.lower() for text in seen_classes(column)} for column in answers.values()]
    pairs = [next((pair for pair in FLAGS if its <= set(pair)), ()) for its in seen]
    if all(pairs) and len(set(pairs)) > 1:
        kept = min(pairs, key=FLAGS.index)
        for name, column in answers.items():
            fields[name] = at_indices(column, class_places(column, kept), list(kept))


def _name_indices(sample: Sample) -> tuple[str, ...]:
    """Where the predictions are places and the outcomes are names, gives the classes in that order."""
    fields = sample.fields
    if not {"prediction", "outcome"} <= fields.keys() or not are_words(fields["outcome"]) or sample.lists:
        return ()
    names = in_order(seen_classes(fields["outcome"]))
    indices = class_indices(fields["prediction"], names) if len(names) <= MAX_CLASSES else None
    if indices is None or np.isfinite(indices).sum() < 0.9 * fields["prediction"].count():
        return ()
    if (order := pairing(indices, class_places(fields["outcome"], names), len(names), 0)) is None:
        raise UserError(
            "the predictions are numbers and the outcomes are names, and the sample does not show which is "
            "which; write a configuration with `classes` in the numbers' order, and `predictions: indices`"
        )
    classes = [names[place] for place in order]
    column = at_indices(fields["prediction"], indices, classes)
    fields["prediction"] = only(~np.isnan(class_places(column, names)), column)
    named = {str(index): name for index, name in enumerate(classes)}
    sample.groups = [{named.get(key, key): c for key, c in group.items()} for group in sample.groups]
    sample.notes.append(f"Going by the outcomes, the predictions count from 0 through {', '.join(classes)}.")
    return tuple(classes)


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
    return Guess(replace(guess.model, features=Features(**kept)), guess.notes + notes, guess.doubtful)


def _take_for_training_set(sample: Sample, allowed: bool) -> None:
    if not allowed:
        raise NoOutputs(f"{_NO_OUTPUTS}; name one `prediction` or `score`")
    if "outcome" not in sample.fields:
        raise NoOutputs(
            f"{_NO_OUTPUTS}, or like the true answer, so the task is unknown. In logged rows, name one "
            "`prediction` or `score`; in a training set, name the label `outcome`, or give its name as "
            "`--outcome`. Or start from a file of logged rows, and give this one as the model's `reference`"
        )
    sample.notes.append(
        f"As {_NO_OUTPUTS}, this is taken for a training set: it shows how the inputs drift, but not how "
        "good the model was. For that, and for `max_drop` goals, add a column `prediction` or `score`."
    )


def _renames(sample: Sample) -> dict[str, str]:
    renames = {
        field: column.name.strip()
        for field, column in sample.fields.items()
        if fold(column.name) != fold(field) and not column.name.startswith(CLASS_SCORE)
    }
    if renames:
        sample.notes.append(f"Read {_some([f'{column} as {field}' for field, column in renames.items()])}.")
    return renames


def _time_format(sample: Sample, model: Model) -> str | None:
    """Only what the sample settles: one day past the 12th tells the day from the month."""
    if "timestamp" not in sample.fields:
        return None
    column = some(sample.fields["timestamp"])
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
        sample.notes.append(f"Times are read as {best[0]}.")
        return best[0]
    choices = " or ".join(f'"{option}"' for option in best) or "to their strftime codes"
    sample.notes.append(f"The sample does not settle how to read its times: set time_format {choices}.")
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


def _note_missing_fields(sample: Sample, model: Model) -> None:
    consequences = {
        "id": "later outcomes cannot be joined to these rows",
        "timestamp": "rows are dated when they are ingested",
        "outcome": "performance waits for `ingest --outcomes`",
    }
    if not model.as_task().awaits_outcomes:
        del consequences["outcome"]
    sample.notes += [
        f"There is no {field}, so {so}." for field, so in consequences.items() if field not in sample.fields
    ]


def _features(frame: pl.DataFrame, sample: Sample, model: Model) -> Features:
    rows = np.linspace(0, frame.height - 1, min(frame.height, max(1000, _SAMPLE_CELLS // frame.width)))
    # Times that await their format must not cost the sample its rows.
    times = [sample.fields["timestamp"].name] if "timestamp" in sample.fields else []
    picked = frame[rows.astype(np.uint32)].drop(times, strict=False)
    cleaned = clean_predictions(picked, model, now=0, as_reference=True)
    if cleaned.rejects:
        first = cleaned.rejects[0].reason
        problem = f"{len(cleaned.rejects):,} of {len(rows):,} rows cannot be read; the first: {first}"
        if cleaned.rows.is_empty():
            raise UserError(problem)
        sample.notes.append(f"{problem}.")
    if 2 * cleaned.rows["error"].count() > cleaned.rows.height:
        sample.notes.append("Most rows have an `error`, which marks a failed call: rename it if it is not.")
    kinds = input_kinds(cleaned.rows)
    # A column with no value at all is not stored.
    kinds |= {name: "empty" for name, column in lay_out(picked, model).inputs.items() if is_empty(column)}
    for column in sample.fields.values():
        if "." in column.name:
            kinds.pop(column.name, None)
    if spare := [name for name in sample.spare if kinds.pop(name.strip(), None)]:
        sample.notes.append(
            f"Stored but not monitored, as they may be answers, not inputs: {', '.join(spare)}."
        )
    kinds |= dict.fromkeys(_codes_kept_as_text(frame, kinds), "categorical")
    features = Features.of(kinds)
    for kind, names in features.by_kind.items():
        if names:
            sample.notes.append(f"{kind.capitalize()} inputs: {_some(names)}.")
    sample.notes += left_out(kinds)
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
