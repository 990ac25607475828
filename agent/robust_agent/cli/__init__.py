"""The `robust-agent` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import atexit
import gc
import io
import os
import signal
import sys

import typer

from robust_agent.cli import (
    audits,
    benchmarks,
    data,
    episodes,
    erasure,
    evidence,
    guessing,
    incidents,
    notify,
    reading,
    rejects,
    rows,
    serving,
    thresholds,
    trials,
)
from robust_agent.cli.shared import warn
from robust_agent.core.errors import StoreError, UserError

_GROUPS = (
    serving,
    guessing,
    data,
    reading,
    rows,
    thresholds,
    episodes,
    notify,
    trials,
    incidents,
    audits,
    benchmarks,
    evidence,
    erasure,
    rejects,
)

app = typer.Typer(
    help="Is this deployed model still as good as we said it was, and can we show it?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # its tracebacks can print variables, and so passwords
    rich_markup_mode=None,
)
for group in _GROUPS:
    app.add_typer(group.commands)


def main() -> None:
    # Our arrays are small: BLAS threads would only spin, and take the cores of the model next door.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make many objects and little garbage; searching them, also at exit, is a fifth of a report.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    # As Ctrl-C does, these unwind the command, which takes its half-written files with it.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        app(prog_name="robust-agent")
    except (UserError, StoreError) as error:
        warn(f"error: {error}")
        sys.exit(2)
    except OSError as error:
        warn(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
        sys.exit(2)
