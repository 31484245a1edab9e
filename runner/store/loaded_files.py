"""What each job loaded, as lists of files and packages in the run folder.

A warm worker keeps what its earlier jobs loaded. So a list holds only what is new, and names the lists before it.
A record names one list, which most of a sweep's records share.
"""

import contextlib
import json
import os
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

import msgspec

from runner.core.host import cache_folder
from runner.store.digests import Packages, file_digest, short_digest

LOADED_FOLDER = "loaded"
# Where compilers keep their caches, besides the user's cache folder.
CACHES = ("~/.cache", "~/.triton", "~/.nv", "~/.deep_gemm")
CACHE_VARIABLES = ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TORCH_EXTENSIONS_DIR", "JAX_COMPILATION_CACHE_DIR")
SYSTEM_FOLDERS = ("/usr/", "/lib", "/etc/", "/opt/")
OUT_OF_DATE = "changed during the run"
# In place of a path, this stands for whatever a compiler or another program has read.
UNSEEN = "<unseen>"


class Load(NamedTuple):
    path: str
    modified: int  # the file's time in nanoseconds, or 0 if it was absent
    written: bool


class _List(msgspec.Struct):
    before: list[str]
    files: dict[str, str] = {}  # the digest of each, by its path
    packages: dict[str, str] = {}
    written: list[str] = []  # files that earlier lists name, but that a job has since written, so they are caches
    has_unseen: bool = False  # whether the job's sources cannot all be known


class LoadedFiles:
    def __init__(self, run: Path) -> None:
        self._folder, self._here = run.absolute() / LOADED_FOLDER, os.path.join(os.getcwd(), "")
        folders = [str(run), str(cache_folder().parent), *CACHES, *filter(None, map(os.environ.get, CACHE_VARIABLES))]
        prefixes = (os.path.join(os.path.abspath(os.path.expanduser(folder)), "") for folder in folders)
        # With out=. the run folder also holds the user's own files.
        self._not_watched = tuple(prefix for prefix in prefixes if not self._here.startswith(prefix))
        self._lists: dict[str, _List] = {}
        self._listed: set[str] = set()
        self._written: set[str] = set()
        self._digest = cache(lambda path, modified: file_digest(path))

    @cached_property
    def _packages(self) -> Packages:
        return Packages()

    def add(self, before: Iterable[str | None], loads: Sequence[Load] = ()) -> str | None:
        """The name of a list that holds the earlier lists and these loads."""
        new = _List(sorted(set(filter(None, before))), has_unseen=any(load.path == UNSEEN for load in loads))
        loads = [load for load in loads if load.path != UNSEEN]
        for path in (self._name(load.path) for load in loads if load.written):
            if path in self._listed and path not in self._written:
                new.written.append(path)
            self._written.add(path)
        for load in (load for load in loads if self._name(load.path) not in self._written):
            is_current = load.modified == modified_ns(load.path)
            if package := self._packages.owner(load.path):
                new.packages[package] = self._packages.digest(package) if is_current else OUT_OF_DATE
            elif not load.path.startswith(self._not_watched):
                new.files[self._name(load.path)] = self._digest(*load[:2]) if is_current else OUT_OF_DATE
        if len(new.before) < 2 and not (new.files or new.packages or new.written or new.has_unseen):
            return next(iter(new.before), None)
        content = json.dumps(msgspec.structs.asdict(new), sort_keys=True).encode()
        if (name := short_digest(content)) not in self._lists:
            self._remember(name, new)
            # On a full disk the run stops at the record. A job whose list is missing runs again.
            with contextlib.suppress(OSError):
                self._folder.mkdir(exist_ok=True)
                (self._folder / f"{name}.json").write_bytes(content)
        return name

    def changes(self, names: Iterable[str], elsewhere: bool) -> dict[str, str]:
        """One thing that has changed, or else UNSEEN, for each list that may be out of date.

        With `elsewhere` the jobs ran on other machines, whose system files cannot be checked from here.
        """
        lists, changed = self._with_earlier(names), {}
        later: dict[str, list[str]] = {}
        for name, found in lists.items():
            if change := self._change_in(found, elsewhere) if found else f"{self._folder / name}.json":
                changed[name] = change
            if found:
                for earlier in found.before:
                    later.setdefault(earlier, []).append(name)
        waiting = list(changed)
        for name in waiting:
            for each in set(later.get(name, [])) - changed.keys():
                changed[each] = changed[name]
                waiting.append(each)
        return changed

    def _change_in(self, found: _List, elsewhere: bool) -> str | None:
        for path, digest in found.files.items():
            if path in self._written or (elsewhere and path.startswith(SYSTEM_FOLDERS)):
                continue
            if digest != self._digest(path, modified_ns(path)):
                return path
        changed = (name for name, digest in found.packages.items() if digest != self._packages.digest(name))
        return next((f"the package {name}" for name in changed), UNSEEN if found.has_unseen else None)

    def _with_earlier(self, names: Iterable[str]) -> dict[str, _List | None]:
        """None stands for a list that cannot be read."""
        lists: dict[str, _List | None] = {}
        waiting = list(names)
        while waiting:
            if (name := waiting.pop()) not in lists:
                lists[name] = None
                with contextlib.suppress(OSError, ValueError, RecursionError, msgspec.ValidationError):
                    found = msgspec.convert(json.loads((self._folder / f"{name}.json").read_bytes()), _List)
                    lists[name] = self._remember(name, found)
                    waiting += found.before
        return lists

    def _remember(self, name: str, found: _List) -> _List:
        self._lists[name] = found
        self._listed.update(found.files)
        self._written.update(found.written)
        return found

    def _name(self, path: str) -> str:
        """Relative inside the working folder, so that a project can be moved with its runs."""
        return path.removeprefix(self._here)


def modified_ns(path: str) -> int:
    try:
        return os.stat(path).st_mtime_ns
    except (OSError, ValueError):
        return 0
