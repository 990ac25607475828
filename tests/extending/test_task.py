"""A task, dropped as one file into a copy of the package."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import robust_agent

HERE = Path(__file__).parent
SCRIPT = """
import sys
from pathlib import Path

import pytest

from robust_agent.config.load import load_config
from robust_agent.records.observe import to_rows
from tests.records.helpers import clean
from tests.tasks import test_every_task as checks

grades = ["low", "medium", "high"]
Path("config.yaml").write_text(f"models: {{m: {{task: ordinal, classes: {grades}, slack: 1}}}}")
model = load_config(Path("config.yaml")).models["m"]
rows = to_rows(clean({"prediction": grades, "outcome": ["low"] * 3}, model).rows, model)
assert model.as_task().loss_signal(rows).values.tolist() == [0, 0, 1]

checks.EXAMPLES["ordinal"] = checks.Example({"classes": grades, "slack": 1}, grades)
sys.exit(pytest.main([checks.__file__, "-k", "ordinal", "--basetemp=checks", "-p", "no:cacheprovider"]))
"""


@pytest.mark.long
def test_it_passes_the_shared_checks_with_a_setting_of_its_own(tmp_path):
    package = shutil.copytree(Path(robust_agent.__file__).parent, tmp_path / "robust_agent")
    shutil.copy(HERE / "task.py", package / "tasks" / "ordinal.py")
    path = os.pathsep.join([str(tmp_path), str(HERE.parent.parent), os.environ.get("PYTHONPATH", "")])
    environment = os.environ | {"PYTHONPATH": path}
    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, env=environment, capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()
