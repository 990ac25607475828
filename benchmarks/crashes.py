"""SIGKILLs at random moments under load. Each run's final report must equal an undisturbed run's.

python -m benchmarks.crashes [KILLS]
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

from tests.support.rehearsal import rehearse, restarting
from tests.support.servers import Postgres


def scenario(title: str, database: str, **options: Any) -> None:
    with tempfile.TemporaryDirectory() as folder:
        rows = rehearse(Path(folder), database, longest_calm=3.0, **options)
    print(f"{title}, {options['times']} times: {rows:,} rows, each counted once; same report", flush=True)


def main(kills: int) -> None:
    scenario("the agent killed on SQLite", "sqlite:///killed.db", times=kills)
    server = Postgres().start(durable=True)
    try:
        scenario("the agent killed on PostgreSQL", server.new_database(), times=kills)
        scenario("one of three agents killed", server.new_database(), times=kills, agents=3)
        scenario("PostgreSQL stopped at once", server.new_database(), times=kills, disturb=restarting(server))
    finally:
        server.remove()


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 50)
