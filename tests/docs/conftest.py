import pytest

from tests.support.models import churn_log, days_ago
from tests.support.servers import free_port


@pytest.fixture
def address(tmp_path, monkeypatch):
    """A folder with the files that the pages name, and a free port in place of the default one."""
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["validation", "v4-validation"]):
        churn_log(300, seed, days_ago(30), prefix=name).write_parquet(f"{name}.parquet")
    week = churn_log(200, 2, days_ago(6.5), span=days_ago(0.5) - days_ago(6.5))
    week.write_parquet("last-week.parquet")
    week.drop("outcome").write_parquet("predictions.parquet")
    week.select("id", "outcome").write_csv("labels.csv")
    address = f"127.0.0.1:{free_port()}"
    monkeypatch.setenv("ROBUST_AGENT_LISTEN", address)
    monkeypatch.setenv("ROBUST_AGENT_URL", f"http://{address}")
    monkeypatch.setenv("ROBUST_AGENT_SPOOL", str(tmp_path))
    monkeypatch.setenv("no_proxy", "*")
    return address
