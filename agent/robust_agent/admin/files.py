"""Files that hold people's data."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from robust_agent.core.errors import UserError


@contextmanager
def private_file(path: Path) -> Iterator[Path]:
    """An empty file to fill. Only its owner can read it, and it takes the name only once it is whole."""
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".robust-agent-") as folder:
            partial = Path(folder, path.name)
            partial.touch(mode=0o600)
            yield partial
            partial.replace(path)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror or error}") from None
