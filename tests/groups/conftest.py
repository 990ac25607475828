import pytest

from robust_agent.config.load import load_config
from robust_agent.core.errors import ConfigError


@pytest.fixture
def unwatched(monkeypatch):
    """Where drift has no say, its detectors would take much of the time."""
    monkeypatch.setattr("robust_agent.pipeline.catch_up.watch", lambda _: None)


@pytest.fixture
def refusal(tmp_path):
    def refusal(line, task="task: binary\n    classes: [stay, leave]\n    positive: leave"):
        features = "features: {numeric: [age], categorical: [region, sex]}"
        (tmp_path / "bad.yaml").write_text(f"models:\n  churn:\n    {line}\n    {task}\n    {features}\n")
        with pytest.raises(ConfigError, match=r"\b3\b") as refused:
            load_config(tmp_path / "bad.yaml")
        return str(refused.value)

    return refusal
