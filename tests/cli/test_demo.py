import os
import re
import signal
import subprocess
from datetime import datetime, timedelta

import httpx

from tests.support.servers import COMMAND


def test_the_demo_names_the_faulty_input_and_leaves_nothing_behind(tmp_path):
    home, temporary = tmp_path / "home", tmp_path / "tmp"
    home.mkdir()
    temporary.mkdir()
    (home / "robust-agent.yaml").write_text("not: [valid")
    environment = os.environ | {
        "HOME": str(home),
        "TMPDIR": str(temporary),
        "ROBUST_AGENT_DATABASE": f"sqlite:///{home / 'mine.db'}",
    }
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*COMMAND, "demo"], cwd=home, env=environment, **pipes) as demo:
        try:
            said = ""
            while "/metrics" not in said and (line := demo.stderr.readline()):
                said += line
            assert "Simulated" in said
            url = re.search(r"http://127\.0\.0\.1:\d+", said)[0]
            report = httpx.get(f"{url}/v1/report?since=7d", trust_env=False, timeout=60).json()["models"][
                "foliage"
            ]
        finally:
            demo.send_signal(signal.SIGINT)
        printed = demo.communicate()[0]
    assert demo.returncode == 0
    assert "led by saturation" in printed
    (episode,) = report["drift"]["episodes"]
    assert (episode["changes"][0]["signal"], episode["performance"]) == ("saturation", "fell")
    fault = datetime.fromisoformat(re.search(r"from \w+ (\S+ \S+) UTC", said)[1] + "Z")
    assert abs(datetime.fromisoformat(episode["onset"]) - fault) < timedelta(hours=2)
    assert [path.name for path in (*home.iterdir(), *temporary.iterdir())] == ["robust-agent.yaml"]
