#!/usr/bin/env python3
"""Run the agent in a model's pod, and never exit until told to.

A pod is ready only while all its containers run, sidecars included. So an agent that crashes, hangs or
outgrows its memory is restarted here, where Kubernetes does not see it. SIGHUP is passed on.
"""

import argparse
import http.client
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

log = logging.getLogger("supervise")

# At the container's limit the kernel kills all its processes, this one too. The rest is room to react in.
MEMORY_SHARE = 0.75
MEMORY_POLL_SECONDS = 0.05
HEALTH_POLL_SECONDS = 10
MOST_FAILED_CHECKS = 12
LONGEST_PAUSE_SECONDS = 30


def answers() -> bool:
    port = os.environ["ROBUST_AGENT_LISTEN"].rpartition(":")[2]
    connection = http.client.HTTPConnection(f"127.0.0.1:{port}", timeout=5)
    try:
        connection.request("GET", "/healthz")
        return connection.getresponse().status == 200
    except (OSError, http.client.HTTPException):
        return False
    finally:
        connection.close()


def resident_bytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def kill_if_hung(agent: subprocess.Popen[bytes], ended: threading.Event) -> None:
    failed = 0
    while not ended.wait(HEALTH_POLL_SECONDS):
        failed = 0 if answers() else failed + 1
        if failed == MOST_FAILED_CHECKS:
            log.error("the agent has stopped answering")
            agent.kill()


def kill_if_too_large(agent: subprocess.Popen[bytes], most_bytes: int) -> None:
    while agent.poll() is None:
        if resident_bytes(agent.pid) > most_bytes:
            agent.kill()
            log.error("the agent used over %d MiB; raise the container's memory", most_bytes >> 20)
            return
        time.sleep(MEMORY_POLL_SECONDS)


def pass_on(number: int, agent: subprocess.Popen[bytes]) -> None:
    if agent.returncode is None:  # Not send_signal, which could reap it while its memory is being read.
        with suppress(ProcessLookupError):
            os.kill(agent.pid, number)


def run_once(command: list[str], most_bytes: int) -> int:
    ended = threading.Event()
    # The agent inherits this, so a SIGHUP cannot end it before it has a handler of its own.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with subprocess.Popen(command) as agent:
        try:
            signal.signal(signal.SIGHUP, lambda number, _: pass_on(number, agent))
            threading.Thread(target=kill_if_hung, args=[agent, ended], daemon=True).start()
            kill_if_too_large(agent, most_bytes)
        finally:  # also when told to stop, and then the agent has time to store what it holds
            ended.set()
            agent.terminate()
    return agent.returncode


def keep_running(command: list[str], most_bytes: int) -> None:
    pause = 1
    while True:
        started = time.monotonic()
        try:
            ending = f"ended with status {run_once(command, most_bytes)}"
        except (OSError, RuntimeError) as error:  # such as no process or thread to be had
            ending = f"could not be run: {error}"
        if time.monotonic() - started > LONGEST_PAUSE_SECONDS:
            pause = 1
        log.error("the agent %s; starting it again in %d s", ending, pause)
        time.sleep(pause)
        pause = min(2 * pause, LONGEST_PAUSE_SECONDS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--memory", type=int, metavar="BYTES", help="the container's memory limit")
    mode.add_argument("--check", action="store_true", help="only ask whether the agent answers")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    if arguments.check:
        sys.exit(0 if answers() else 1)

    logging.basicConfig(format="%(asctime)s %(levelname)s supervise: %(message)s")
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit())
    if os.environ.get("ROBUST_AGENT_DATABASE", "").strip().startswith("postgres"):
        keep_running(arguments.command, int(MEMORY_SHARE * arguments.memory))
    else:
        # With a file in each pod, outcomes would miss their predictions and a rollout would erase them all.
        log.error("not starting the agent: ROBUST_AGENT_DATABASE must name a shared PostgreSQL")
        signal.pause()


if __name__ == "__main__":
    main()
