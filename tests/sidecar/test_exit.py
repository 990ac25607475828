import subprocess
import sys

import pytest

from tests.support.models import BINARY, settings

WITH_A_BROKEN_SERVER = """
import uvicorn
from robust_agent.__main__ import main

uvicorn.Server.main_loop = None
main()
"""


@pytest.mark.long
def test_a_sidecar_whose_server_has_died_exits_so_that_it_is_restarted(tmp_path):
    (tmp_path / "robust-agent.yaml").write_text(
        settings("sqlite:///a.db", {"m": BINARY}, listen="127.0.0.1:0")
    )
    command = [sys.executable, "-c", WITH_A_BROKEN_SERVER, "run", "--intake-only"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1 and "the HTTP server has failed" in done.stderr
