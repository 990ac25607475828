"""The data files in a folder."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from robust_agent.core.errors import UserError

# Hidden files, markers such as _SUCCESS, and the lock file of an open workbook.
_SKIPPED_PREFIXES = (".", "_", "~$")
# Named by what is skipped: logs come with any ending or none, and must not be passed over.
_SKIPPED_ENDING = re.compile(r"\.(md|html|pdf|png|ya?ml|toml|ini|py|ipynb|crc|tmp|lock|db|db-wal|db-shm)$")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def data_files(folder: Path) -> list[Path]:
    """At any depth, sorted by path."""
    found, seen = [], set()
    for parent, folders, names in os.walk(folder, onerror=_refuse, followlinks=True):
        real = Path(parent).resolve()
        if real in seen:  # a link, such as `latest`, to a folder that was read already
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(_SKIPPED_PREFIXES))
        found += [path for name in names if _is_data(path := Path(parent, name))]
    if not found:
        raise UserError("the folder holds no data file")
    return sorted(found)


def partition_values(relative: Path) -> dict[str, str | None]:
    """Spark and pandas move a partitioned column out of the files, into folders named like `region=north`."""
    pairs = (part.split("=", 1) for part in relative.parent.parts if "=" in part[1:])
    return {unquote(name): None if value == _NO_VALUE else unquote(value) for name, value in pairs}


def _is_data(path: Path) -> bool:
    name = path.name.lower()
    skipped = name.startswith(_SKIPPED_PREFIXES) or _SKIPPED_ENDING.search(name)
    # Distributed jobs leave an empty file for each worker that had no rows.
    return not skipped and path.is_file() and path.stat().st_size > 0


def _refuse(error: OSError) -> None:
    raise error
