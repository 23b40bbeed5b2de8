"""Who holds a claim or a lock in a bucket, and whether they are still there."""

import json
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout


@contextmanager
def owner_record() -> Iterator[bytes]:
    """What to write into a claim. It names a local lock, which the system releases however this process dies."""
    with tempfile.TemporaryDirectory(prefix="tfserve-export-", ignore_cleanup_errors=True) as folder:
        lock = Path(folder, "owner")
        with FileLock(lock):
            yield json.dumps({"host": socket.gethostname(), "lock": str(lock)}).encode()


def is_known_dead(record: bytes) -> bool:
    """Only a process on the same machine can tell."""
    try:
        owner = json.loads(record)
        lock = Path(owner["lock"])
        if owner["host"] != socket.gethostname() or lock.name != "owner" or not lock.is_file():
            return False  # containers can share a host name, but then they do not see each other's locks
        with FileLock(lock, blocking=False):
            return True
    except (Timeout, OSError, ValueError, LookupError, TypeError):
        return False
