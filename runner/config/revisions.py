"""For baseline=git:REV: a copy of the kernel's repository as it was then. The working tree is only read."""

import fcntl
import logging
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from runner.core.errors import UsageError
from runner.core.host import cache_folder
from runner.core.job import REVISION, KernelRef
from runner.store.digests import short_digest

_log = logging.getLogger(__name__)

KEPT_SECONDS = 7 * 24 * 3600


def at_revision(kernel: KernelRef, baseline: str, build: str | None) -> KernelRef:
    revision, (source, _, function) = baseline.removeprefix(REVISION), str(kernel.target).rpartition(":")
    if kernel.builtin or not kernel.target or not kernel.can_be_typed:
        raise UsageError(f"baseline={baseline} needs a kernel in a file of your own, not {kernel.name}.")
    file = _file_of(source).resolve()
    root = _git(file.parent, f"{file} is not in a git repository", "rev-parse", "--show-toplevel")
    shallow = "if this is a shallow clone, as in CI, fetch it first"
    missing = f"{root} has no revision '{revision}': {shallow}"
    commit = _git(root, missing, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
    inside = file.relative_to(Path(root).resolve())
    _git(root, f"{inside} does not exist at {revision}", "cat-file", "-e", f"{commit}:{inside.as_posix()}")
    copy = _copy(root, commit, build)
    return KernelRef(baseline, f"{copy / inside}:{function}", solution=kernel.solution, revision=(root, str(copy)))


def _file_of(source: str) -> Path:
    """A module is looked for without being imported."""
    stem = source.replace(".", "/")
    places = (Path(folder, stem + end) for folder in ("", *sys.path) for end in (".py", "/__init__.py"))
    if file := Path(source) if os.path.isabs(source) else next(filter(os.path.isfile, places), None):
        return file
    raise UsageError(f"baseline=git: cannot find the file of the module {source}: give the kernel as FILE.py:FUNCTION.")


def _copy(root: str, commit: str, build: str | None) -> Path:
    """Makes the copy and builds it where it will stay, unless an earlier run has."""
    folder, name = cache_folder() / "revisions", f"{commit}-{short_digest(repr((build, sys.prefix)).encode())}"
    copy, is_ready = folder / name / "tree", folder / name / "ready"
    try:
        copy.parent.mkdir(parents=True, exist_ok=True)
        with open(copy.parent / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not is_ready.exists():
                shutil.rmtree(copy, ignore_errors=True)
                lacking = _check_out(Path(root), commit, copy)
                if build:
                    _build(build, copy, lacking)
                is_ready.touch()
        os.utime(copy.parent)
        for old in (each for each in folder.iterdir() if each.stat().st_mtime < time.time() - KEPT_SECONDS):
            shutil.rmtree(old, ignore_errors=True)
    except OSError as error:
        raise UsageError(f"cannot copy the revision to {folder}: {error.strerror}.") from error
    return copy


def _check_out(repository: Path, commit: str, copy: Path) -> list[str]:
    """Goes through an index of its own, as `git archive` leaves out what is marked export-ignore.

    It gives the submodules that it had to leave empty, as the working tree does not have their commits.
    """
    with tempfile.TemporaryDirectory() as scratch:
        variables = {"GIT_INDEX_FILE": f"{scratch}/index", "GIT_LFS_SKIP_SMUDGE": "1"}
        _git(repository, f"cannot read {commit}", "read-tree", commit, **variables)
        _git(repository, f"cannot copy {commit}", "checkout-index", "-a", f"--prefix={copy}/", **variables)
    lacking, entries = [], _git(repository, f"cannot list {commit}", "ls-tree", "-r", "-z", commit)
    for own_commit, path in re.findall(r"(?:^|\0)160000 commit (\w+)\t([^\0]+)", entries):
        try:
            lacking += _check_out(repository / path, own_commit, copy / path)
        except UsageError:
            lacking.append(path)
    return lacking


def _build(command: str, copy: Path, lacking: list[str]) -> None:
    log = copy.with_name("build.log")
    _log.info(f"Building the baseline in {copy}")
    with log.open("wb") as file:
        done = subprocess.run(command, shell=True, cwd=copy, stdin=subprocess.DEVNULL, stdout=file, stderr=file)
    if done.returncode:
        last = log.read_text(errors="replace").strip().rpartition("\n")[2]
        empty = f" Its submodule {lacking[0]} is empty: fetch that revision's commit into it." if lacking else ""
        raise UsageError(f"build: the command exits with {done.returncode} ({last}). Its output is in {log}.{empty}")


def _git(folder: object, failure: str, *words: str, **variables: str) -> str:
    try:
        done = subprocess.run(["git", "-C", str(folder), *words], capture_output=True, env=os.environ | variables)
    except OSError as error:
        raise UsageError(f"baseline=git: needs git, which does not start ({error.strerror}).") from error
    if done.returncode:
        said = os.fsdecode(done.stderr).strip().partition("\n")[0].removeprefix("fatal: ").rstrip(".")
        raise UsageError(f"baseline: {failure}{f' (git says: {said})' if said else ''}.")
    return os.fsdecode(done.stdout).removesuffix("\n")
