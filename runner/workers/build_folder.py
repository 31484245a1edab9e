"""Gives a worker a folder for torch's C++ extensions that no other living process builds in.

torch picks a build's folder by the extension's name alone, and loads whatever binary it finds there after waiting for
another process. So two kernels that use one name could run each other's code. Each set of files has numbered folders,
and a worker locks the first free one. Builds are thus kept from run to run.
"""

import errno
import fcntl
import hashlib
import os
import sys
import uuid
from itertools import count
from pathlib import Path

from runner.core.host import cache_folder

VARIABLE = "TORCH_EXTENSIONS_DIR"


def claim_build_folder(users_files: tuple[str, ...]) -> None:
    """Sets torch's variable. Call it once, before any of the user's code runs."""
    if not users_files:
        return
    root = Path(os.environ.get(VARIABLE) or cache_folder() / "extensions").absolute()
    digest = hashlib.sha256(repr((sys.prefix, os.getcwd(), users_files)).encode()).hexdigest()[:12]
    try:
        folder = root / f"{digest}-{_lock_free_number(root, int(digest, 16))}"
        # A build that was killed leaves its lock file, for which the next one would wait for ever.
        for stale in folder.glob("*/lock"):
            stale.unlink()
    except OSError:  # a file system without locks, or one that cannot be written to
        folder = root / f"{digest}-{uuid.uuid4().hex}"
    os.environ[VARIABLE] = str(folder)


def _lock_free_number(root: Path, first_byte: int) -> int:
    """Locks one byte of a shared, empty file for each folder. The lock ends with this process."""
    root.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(root / "locks", os.O_RDWR | os.O_CREAT, 0o666)
    for number in count():
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, first_byte + number)
            break
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EAGAIN):
                raise
    return number
