"""Digests of files and of installed packages."""

import contextlib
import hashlib
import os
import re
import sys
from functools import lru_cache
from pathlib import Path

ABSENT = "absent"
# A larger file is known by its size and time, because reading it could take longer than the job.
LARGEST_READ = 2**26
# A line of a RECORD file: the top-level name, and the digest of one file under it.
_RECORD_LINE = re.compile(rb"\n([^/,.\n]+)[^,\n]*,sha256=([^,\n]+)")


def short_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def file_digest(path: str) -> str:
    try:
        status = os.stat(path)
        if status.st_size > LARGEST_READ or not os.path.isfile(path):
            return f"{status.st_size} bytes at {status.st_mtime_ns}"
        return short_digest(Path(path).read_bytes())
    except (OSError, ValueError):
        return ABSENT


class Packages:
    """The installed packages on the search path, by the names that they are imported as."""

    def __init__(self) -> None:
        self._folders: dict[str, dict[str, str]] = {}
        for folder in map(os.path.abspath, sys.path):
            with contextlib.suppress(OSError):
                packages = _installed_in(folder, os.stat(folder).st_mtime_ns)
                self._folders[f"{folder}/"] = self._folders[f"{os.path.realpath(folder)}/"] = packages

    def owner(self, path: str) -> str | None:
        for folder, packages in self._folders.items():
            if path.startswith(folder) and (name := re.split("[/.]", path[len(folder) :])[0]) in packages:
                return name
        return None

    def digest(self, name: str) -> str:
        return next((packages[name] for packages in self._folders.values() if name in packages), ABSENT)


@lru_cache(64)
def _installed_in(folder: str, modified: int) -> dict[str, str]:
    """Digests each package by the installer's list of its files, which also tells two builds of one version apart.

    `modified` is for the cache: every installation changes the folder's time.
    """
    parts: dict[bytes, list[bytes]] = {}
    for record in Path(folder).glob("*.dist-info/RECORD"):
        for name, digest in _RECORD_LINE.findall(b"\n" + record.read_bytes()):
            parts.setdefault(name, []).append(digest)
    return {os.fsdecode(name): short_digest(b"".join(sorted(digests))) for name, digests in parts.items()}
