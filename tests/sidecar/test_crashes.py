"""A short form of benchmarks/crashes.py."""

import pytest

from tests.support.rehearsal import rehearse, restarting
from tests.support.servers import Postgres


@pytest.mark.long
def test_a_killed_agent_loses_nothing_and_counts_nothing_twice(tmp_path):
    assert rehearse(tmp_path, "sqlite:///killed.db", times=2)


@pytest.mark.long
def test_agents_on_one_postgresql_outlive_each_other_and_its_restart(tmp_path):
    server = Postgres().start()

    def disturb(sidecars):
        restarting(server)(sidecars)
        sidecars.pop().process.kill()

    try:
        assert rehearse(tmp_path, server.new_database(), times=1, agents=2, disturb=disturb)
    finally:
        server.remove()
