"""A configuration guessed from files: written by `init`, and used at once by `compare`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from robust_agent.cli.shared import ConfigOption, say, warn
from robust_agent.core.errors import UserError

if TYPE_CHECKING:
    import polars as pl

    from robust_agent.config.schema import Model
    from robust_agent.readers.files.reader import Source
    from robust_agent.records.guessing.guess import Guess

commands = typer.Typer()

_SAMPLE_CELLS = 2_000_000


@commands.command(epilog="Example: robust-agent init validation.parquet --model churn")
def init(
    sample: Annotated[str, typer.Argument(help="Logged rows, or a training set with its labels.")],
    model: Annotated[str, typer.Option(help="The model's name.")],
    reference: Annotated[
        bool | None, typer.Option(help="Whether the sample is the reference. Default: if it has outcomes.")
    ] = None,
    outcome: Annotated[
        str | None, typer.Option(help="The column with the true answers, or `none`. Default: guessed.")
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Write a commented configuration from a sample file, and say what was guessed."""
    from robust_agent.config.load import config_path
    from robust_agent.readers.files.reader import sources
    from robust_agent.records.clean import clean_predictions
    from robust_agent.records.guessing.config_text import render_config

    path = config_path(config)
    if path.exists():
        raise UserError(f"{path} exists already. Write another with --config FILE, and copy its model over")
    files = sources([sample])
    rows = _sample(files, whole=True)
    guess = _guess(files[0], rows, may_be_training_set=True, outcome=outcome)
    if guess.doubtful:
        raise UserError(
            f"{files[0].name}: {_question(guess)} Run this again with `--outcome {_choice(guess)}`, or with "
            "`--outcome none` if the sample has no outcomes"
        )
    cleaned = clean_predictions(rows, guess.model, now=0, as_reference=True).rows
    guess.notes.extend(_calendar_notes(guess.model, cleaned))
    if reference is None:
        reference = cleaned["outcome"].count() > 0
    place = _as_seen_from(path, Path(sample)) if reference and sample != "-" else None
    text = render_config(model, guess, place)
    with path.open("x", encoding="utf-8") as file:
        file.write(text)
    role = "is the reference: production is contrasted with it" if place else "is not used as the reference"
    say("\n  ".join([f"Wrote {path}. Check what was guessed:", *guess.notes, f"{sample} {role}."]))
    say("Next, set your goals there, then `robust-agent ingest FILE` or `robust-agent run`.")


def _calendar_notes(model: "Model", rows: "pl.DataFrame") -> list[str]:
    from robust_agent.digests.layout import Monitored
    from robust_agent.drift.calendar.recognise import fit_calendar, from_later_rows
    from robust_agent.drift.wording import taken_for

    observed = Monitored.of(model, rows).observe(rows, model)
    calendar = fit_calendar(observed, model.timezone)
    rules = from_later_rows(calendar, observed.inputs, observed, model.timezone).rules
    return taken_for({name: rule.words for name, rule in rules.items() if rule.sure})


def _question(guess: "Guess") -> str:
    names = " or ".join(guess.doubtful)
    return f"Is {names} the outcome, or an input that the model follows? The rows do not tell."


def _choice(guess: "Guess") -> str:
    return shlex.quote(guess.doubtful[0]) if len(guess.doubtful) == 1 else "COLUMN"


def _as_seen_from(config: Path, file: Path) -> str:
    folder, file = config.resolve().parent, file.resolve()
    return str(file.relative_to(folder) if file.is_relative_to(folder) else file)


def guess_for_comparison(before: "list[Source]", after: "list[Source]") -> "Model":
    """A training set does not show what the model answers, so then the current rows must."""
    from robust_agent.readers.files.translated import captured_rows
    from robust_agent.records.guessing.guess import (
        NoOutputs,
        limited_to,
        took_an_input_for_an_answer,
        unknown_to,
    )

    reference, current = before[0], after[0]
    rows, later = _sample(before), captured_rows(after)
    later = next(current.chunks(1_000)).frame if later is None else later
    try:
        guess = _guess(reference, rows)
        if not {"prediction", "score"} & set(rows.columns) and took_an_input_for_an_answer(guess, later):
            raise NoOutputs
        guess.notes.extend(unknown_to(guess, rows, later))
    except NoOutputs:
        guess = limited_to(rows, _guess(current, _sample(after)))
        guess.notes.append(f"{reference.name} has no prediction or score, so only its inputs are compared.")
    if guess.doubtful:
        guess.notes.append(
            f"{_question(guess)} No outcome is read. To measure performance, name the column `outcome`, "
            f"or write a configuration with `robust-agent init --outcome {_choice(guess)}`."
        )
    warn("With no configuration, this was guessed (`robust-agent init` writes one to edit):")
    warn("".join(f"  {note}\n" for note in guess.notes))
    return guess.model


def _sample(files: "list[Source]", *, whole: bool = False) -> "pl.DataFrame":
    """Rows from all through the file. The first will do, unless a column starts empty or constant."""
    from robust_agent.readers.files.reader import CHUNK_ROWS
    from robust_agent.readers.files.translated import captured_rows
    from robust_agent.records.frames import concat

    if (captured := captured_rows(files)) is not None:
        return captured
    chunks = files[0].chunks()
    rows, step = next(chunks).frame, 1
    most = max(rows.height, min(CHUNK_ROWS, _SAMPLE_CELLS // max(1, rows.width)))
    if (
        not whole
        and rows.height
        and all(column.gather_every(rows.height // 2_000 + 1).n_unique() > 1 for column in rows)
    ):
        return rows
    for chunk in chunks:
        rows = concat([rows, chunk.frame.gather_every(step)])
        if rows.height > 2 * most:
            rows, step = rows.gather_every(2), 2 * step
    return rows


def _guess(
    source: "Source", rows: "pl.DataFrame", *, may_be_training_set: bool = False, outcome: str | None = None
) -> "Guess":
    from robust_agent.records.guessing.guess import guess_model

    try:
        return guess_model(rows, may_be_training_set=may_be_training_set, outcome=outcome)
    except UserError as error:
        raise type(error)(f"{source.name}: {error}") from None
