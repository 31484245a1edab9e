"""Finds the cases, suites, models, ops and backends that have names."""

import os
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from runner.core.errors import UsageError, unknown
from runner.core.host import BUNDLED
from runner.reading.files import existing_file, read_text

YAML, SHEETS = (".yaml", ".yml"), (".csv", ".tsv", ".txt", ".xlsx")
TRACES = (".json", ".gz")
SUFFIXES = {"suite": YAML + SHEETS + TRACES, "model": (*YAML, ".json")}


class Library:
    """The user's config folders, then the bundled one. The first to have a name wins."""

    def __init__(self, folders: Sequence[Path] = ()) -> None:
        for folder in folders:
            if not os.path.isdir(folder):
                raise UsageError(f"the config folder {folder} does not exist.")
        self.user_folders = tuple(folders)
        self.names = cache(self._names)

    def _names(self, group: str) -> dict[str, Path]:
        found: dict[str, Path] = {}
        for folder in (*self.user_folders, BUNDLED):
            for path in sorted((folder / group).rglob("*")):
                if path.suffix.lower() in SUFFIXES.get(group, YAML) and os.path.isfile(path):
                    found.setdefault(path.relative_to(folder / group).with_suffix("").as_posix(), path)
            if group == "case":  # an op's file holds its example, which is the case of the same name
                found = {path.stem: path for path in (folder / "op").glob("*.yaml") if _has_example(path)} | found
        return dict(sorted(found.items()))

    def find(self, group: str, reference: str, beside: Path | None = None) -> tuple[str, Path]:
        """The name and file that a name or a path refers to. Paths start at `beside`, if given."""
        names, path = self.names(group), (beside or Path()) / os.path.expanduser(reference)
        if path.suffix.lower() in SUFFIXES.get(group, YAML):
            return path.stem, existing_file(f"{group} file", path)
        if reference in names:
            return reference, names[reference]
        if os.path.isfile(path):
            hint = " For a sheet of cases, use +suite=." if group == "case" and path.suffix.lower() in SHEETS else ""
            raise UsageError(f"{path}: a {group} file ends in {', '.join(SUFFIXES.get(group, YAML))}.{hint}")
        raise unknown(group, reference, names)

    def is_op_file(self, path: Path) -> bool:
        return any(path.parent == folder / "op" for folder in (*self.user_folders, BUNDLED))

    def folder_of(self, path: Path) -> Path | None:
        """The user's folder that a file was found in."""
        return next((folder for folder in self.user_folders if path.is_relative_to(folder)), None)


def _has_example(op_file: Path) -> bool:
    return re.search(r"^example *:", read_text(op_file), re.MULTILINE) is not None
