"""The commands that start a sidecar."""

import ctypes
import logging
import os
import platform
import signal
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from robust_agent.cli.shared import ConfigOption, warn

if TYPE_CHECKING:
    from robust_agent.config.schema import Config

commands = typer.Typer()

_M_ARENA_MAX = -8
_SIGNAL_POLL_SECONDS = 0.1
_MESSAGE_SECONDS = 10.0


@commands.command(epilog="Example: robust-agent demo --no-serve")
def demo(
    serve: Annotated[bool, typer.Option(help="Leave the sidecar up after the report, until Ctrl-C.")] = True,
) -> None:
    """Watch a small neural network through a simulated week in which a sensor fails.

    It leaves a new folder here, robust-agent-demo, in which the other commands work on that week.
    """
    from robust_agent.cli.reading import write_report
    from robust_agent.demo.folder import new_folder, what_to_try
    from robust_agent.demo.on_call import listening
    from robust_agent.demo.week import simulated_week

    stop = _flag_for("SIGTERM", "SIGINT")
    folder = new_folder(Path.cwd())
    with (
        listening() as on_call,
        simulated_week(folder, warn, usual_port=serve, webhook=on_call.url) as (report, url),
    ):
        write_report(report)
        for message in on_call.unread(_MESSAGE_SECONDS):
            warn(message)
        warn(f"\nThe week is kept in {folder}, until you delete it. Every command works there; try:")
        warn("\n".join(f"  {line}" for line in what_to_try(folder)))
        if serve:
            warn("\nThe sidecar is up until Ctrl-C. On its page, open the episode, or label an audit.")
            warn(f"  page     {url}/\n  as JSON  {url}/v1/report?since=7d\n  gauges   {url}/metrics")
            while not stop:
                for message in on_call.unread(_SIGNAL_POLL_SECONDS):
                    warn(message)


@commands.command(epilog="Example: robust-agent run --config /etc/robust-agent.yaml")
def run(
    config: ConfigOption = None,
    intake_only: Annotated[
        bool, typer.Option("--intake-only", help="Leave the jobs to other agents on the same database.")
    ] = False,
) -> None:
    """Run the sidecar: take in records over HTTP, run the jobs, serve /metrics. SIGHUP reloads."""
    stop, hung_up = _flag_for("SIGTERM", "SIGINT"), _flag_for("SIGHUP")
    _leave_the_machine_to_the_model()
    from robust_agent.api import Agent
    from robust_agent.config.load import find_config, load_config
    from robust_agent.sections.notify import sending
    from robust_agent.server.sidecar import Sidecar

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    log = logging.getLogger("robust_agent")
    log.setLevel(logging.INFO)
    token = os.environ.get("ROBUST_AGENT_TOKEN", "").strip() or None

    def read() -> "Config":
        found = load_config(find_config(config))
        return found if intake_only else sending.check(found)

    with Agent(read()) as agent, Sidecar(agent, token, run_jobs=not intake_only) as sidecar:
        log.info("listening on %s, storing in %s", sidecar.url, agent.database.name)
        while sidecar.answering and not stop:
            if hung_up:
                hung_up.clear()
                sidecar.reload(read)
            time.sleep(_SIGNAL_POLL_SECONDS)
    if not stop:
        log.error("the HTTP server has failed")
    status = int(not stop or sidecar.lost_events > 0)
    if sidecar.left_hanging:
        log.warning("stopped, without waiting any longer for the database or a job")
        os._exit(status)  # Python would wait for their threads.
    log.info("stopped")
    raise typer.Exit(status)


def _leave_the_machine_to_the_model() -> None:
    """Or polars takes a thread for each core, and each thread keeps a heap of its own in both allocators."""
    os.environ.setdefault("POLARS_MAX_THREADS", "2")
    os.environ.setdefault("_RJEM_MALLOC_CONF", "narenas:1")
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def _flag_for(*signals: str) -> set[int]:
    """Those that have come. Not an Event: a handler can interrupt the thread that holds its lock."""
    came: set[int] = set()
    for number in signal.Signals:
        if number.name in signals:
            signal.signal(number, lambda number, _: came.add(number))
    return came
