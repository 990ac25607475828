"""Settings that make the suite quicker, and change no result."""

import gc
import os
import shutil
import tempfile
from pathlib import Path

MEMORY, ROOM = "/dev/shm", 4 << 30

# Idle BLAS threads spin, on the core that the other worker needs. This must come before numpy is imported.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")

# As the command does. Imports make many objects and little garbage, and searching them is a tenth of a test.
gc.set_threshold(100_000)


def pytest_collection_modifyitems(items):
    """Folders of short tests go last, so that no worker waits for another's long file."""
    items.sort(key=lambda item: item.path.parent.name in ("config", "metrics", "readers", "records"))


def pytest_collection_finish():
    gc.freeze()


def memory_can_hold_files():
    if not os.access(MEMORY, os.W_OK):
        return False
    return shutil.disk_usage(MEMORY).free > ROOM and not os.statvfs(MEMORY).f_flag & os.ST_NOEXEC


def pytest_configure(config):
    """Temporary files go in memory, where a commit waits for no disk. Set TMPDIR to keep them."""
    if "TMPDIR" not in os.environ and memory_can_hold_files():
        folder = tempfile.mkdtemp(prefix="robust-", dir=MEMORY)
        Path(folder).chmod(0o711)  # PostgreSQL may run as another user.
        os.environ["TMPDIR"] = tempfile.tempdir = folder
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
