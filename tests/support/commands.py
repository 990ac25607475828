"""The command line, run inside the test's process: a new one would spend seconds on imports."""

import json
import sys
from typing import NamedTuple

import pytest

from robust_agent.cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str

    def model(self):
        (report,) = json.loads(self.out)["models"].values()
        return report


@pytest.fixture
def command(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["robust-agent", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        result = Result(stopped.value.code or 0, *capfd.readouterr())
        assert result.status == status, result.err
        return result

    return run
