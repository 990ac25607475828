"""Trying the examples where a contributor would put them, in a copy of the package."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import robust_agent

ROOT = Path(__file__).parents[2]


def run_with(examples, script, folder):
    """`examples` gives each file's place in the package. Gives what the script printed."""
    package = shutil.copytree(Path(robust_agent.__file__).parent, folder / "robust_agent")
    for name, place in examples.items():
        shutil.copy(ROOT / "tests" / "extending" / name, package / place)
    path = os.pathsep.join([str(folder), str(ROOT), os.environ.get("PYTHONPATH", "")])
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=folder, env=os.environ | {"PYTHONPATH": path}, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout
