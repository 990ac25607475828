"""The commands that start a sidecar."""

import ctypes
import logging
import os
import platform
import signal
import threading
from typing import Annotated

import typer

from robust_agent.cli.shared import ConfigOption, open_agent, warn

commands = typer.Typer()

_M_ARENA_MAX = -8


@commands.command(epilog="Example: robust-agent demo --no-serve")
def demo(
    serve: Annotated[bool, typer.Option(help="Leave the sidecar up after the report, until Ctrl-C.")] = True,
) -> None:
    """Watch a small neural network through a simulated week in which a sensor fails."""
    from robust_agent.cli.reading import write_report
    from robust_agent.demo.week import simulated_week

    stop = _stop_on_signal()
    with simulated_week(warn, usual_port=serve) as (report, url):
        write_report(report)
        if serve:
            warn(f"\nThe sidecar is up until Ctrl-C.\n  report   {url}/\n  as JSON  {url}/v1/report?since=7d")
            warn(f"  gauges   {url}/metrics")
            _wait_for(stop)


@commands.command(epilog="Example: robust-agent run --config /etc/robust-agent.yaml")
def run(
    config: ConfigOption = None,
    intake_only: Annotated[
        bool, typer.Option("--intake-only", help="Leave the jobs to other agents on the same database.")
    ] = False,
) -> None:
    """Run the sidecar: take in records over HTTP, run the jobs, serve /metrics."""
    stop = _stop_on_signal()
    _leave_the_machine_to_the_model()
    from robust_agent.server.sidecar import Sidecar

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    log = logging.getLogger("robust_agent")
    log.setLevel(logging.INFO)
    token = os.environ.get("ROBUST_AGENT_TOKEN", "").strip() or None
    with open_agent(config) as agent, Sidecar(agent, token, run_jobs=not intake_only) as sidecar:
        log.info("listening on %s, storing in %s", sidecar.url, agent.database.name)
        _wait_for(stop)
    log.info("stopped")


def _leave_the_machine_to_the_model() -> None:
    """Or polars takes a thread for each core, and each thread keeps a heap of its own in both allocators."""
    os.environ.setdefault("POLARS_MAX_THREADS", "2")
    os.environ.setdefault("_RJEM_MALLOC_CONF", "narenas:1")
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def _wait_for(stop: threading.Event) -> None:
    # A signal can land on another thread, and its handler runs only once this one wakes.
    while not stop.wait(0.2):
        pass


def _stop_on_signal() -> threading.Event:
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    return stop
