"""The folder that the demo leaves, in which every other command works."""

import itertools
import os
import shlex
import shutil
import sysconfig
from pathlib import Path

from robust_agent.config.load import FILE_NAME, load_config
from robust_agent.config.schema import Config

MODEL = "foliage"
_NAME = "robust-agent-demo"
_CONFIGURATION = f"""\
database: sqlite:///demo.db
interval: 5s
# notify: [{{url_env: CHAT_URL}}]    # any Apprise URL; then try `robust-agent notify test`
models:
  {MODEL}:
    task: binary
    classes: [other, foliage]
    positive: foliage
    reference: reference.parquet
    segments: [camera]
    goals:
      - {{name: recall-floor, metric: recall, min: 0.8}}
      - {{name: precision-holds, metric: precision, max_drop: 0.1}}
"""
_TO_TRY = """\
robust-agent report --since 2d
robust-agent explain --since 2d
robust-agent rows --since 2d --wrong --limit 5
robust-agent episode list
robust-agent compare reference.parquet last-week.parquet
robust-agent trial status without-saturation
robust-agent audit status audit-1
robust-agent benchmark benchmark.yaml
robust-agent evidence export --output pack.zip"""


def new_folder(parent: Path) -> Path:
    """Never an earlier run's, which may by now hold the user's own work."""
    for number in itertools.count(1):
        folder = parent / (_NAME if number == 1 else f"{_NAME}-{number}")
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        break
    return folder


def configure(folder: Path) -> Config:
    """Loaded without the user's settings, which would point the demo at their database."""
    (folder / FILE_NAME).write_text(_CONFIGURATION)
    theirs = {name: os.environ.pop(name) for name in _overrides()}
    try:
        return load_config(folder / FILE_NAME)
    finally:
        os.environ.update(theirs)


def what_to_try(folder: Path) -> list[str]:
    """Lines for a shell."""
    lines = [f"cd {shlex.quote(str(folder))}"]
    if overrides := _overrides():
        lines.append(f"unset {' '.join(overrides)}    # or the commands would use your own set-up")
    if not shutil.which("robust-agent"):
        lines.append(f'export PATH={shlex.quote(sysconfig.get_path("scripts"))}:"$PATH"')
    return lines + _TO_TRY.splitlines()


def _overrides() -> list[str]:
    names = (f"ROBUST_AGENT_{key}" for key in ("CONFIG", "DATABASE", "LISTEN"))
    return [name for name in names if name in os.environ]
