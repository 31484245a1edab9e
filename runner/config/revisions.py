"""For baseline=git:REV: a copy of the kernel's repository as it was then. The working tree is only read."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from runner.core.errors import UsageError
from runner.core.host import cache_folder
from runner.core.job import REVISION, KernelRef

KEPT_SECONDS = 7 * 24 * 3600


def at_revision(kernel: KernelRef, baseline: str) -> KernelRef:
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
    copy = _copy(root, commit)
    return KernelRef(baseline, f"{copy / inside}:{function}", solution=kernel.solution, revision=(root, str(copy)))


def _file_of(source: str) -> Path:
    """A module is looked for without being imported."""
    stem = source.replace(".", "/")
    places = (Path(folder, stem + end) for folder in ("", *sys.path) for end in (".py", "/__init__.py"))
    if file := Path(source) if os.path.isabs(source) else next(filter(os.path.isfile, places), None):
        return file
    raise UsageError(f"baseline=git: cannot find the file of the module {source}: give the kernel as FILE.py:FUNCTION.")


def _copy(root: str, commit: str) -> Path:
    """Made through an index of its own, as `git archive` leaves out what is marked export-ignore."""
    folder = cache_folder() / "revisions"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / commit).is_dir():
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                variables = {"GIT_INDEX_FILE": f"{scratch}/index", "GIT_LFS_SKIP_SMUDGE": "1"}
                _git(root, f"cannot read {commit}", "read-tree", commit, **variables)
                _git(root, f"cannot copy {commit}", "checkout-index", "-a", f"--prefix={scratch}/tree/", **variables)
                Path(scratch, "tree").rename(folder / commit)
        os.utime(folder / commit)
        for old in (each for each in folder.iterdir() if each.stat().st_mtime < time.time() - KEPT_SECONDS):
            shutil.rmtree(old, ignore_errors=True)
    except OSError as error:
        if not (folder / commit).is_dir():  # else another run has just made it
            raise UsageError(f"cannot copy the revision to {folder}: {error.strerror}.") from error
    return folder / commit


def _git(folder: object, failure: str, *words: str, **variables: str) -> str:
    try:
        done = subprocess.run(["git", "-C", str(folder), *words], capture_output=True, env=os.environ | variables)
    except OSError as error:
        raise UsageError(f"baseline=git: needs git, which does not start ({error.strerror}).") from error
    if done.returncode:
        said = os.fsdecode(done.stderr).strip().partition("\n")[0].removeprefix("fatal: ").rstrip(".")
        raise UsageError(f"baseline: {failure}{f' (git says: {said})' if said else ''}.")
    return os.fsdecode(done.stdout).removesuffix("\n")
