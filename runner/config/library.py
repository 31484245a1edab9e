"""Finds and reads the YAML files that cases, suites and backends are declared in."""

import json
import os
import re
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml

from runner.errors import UsageError, first_line, unknown

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel carries conf/ inside the package; a checkout has it alongside.
BUNDLED = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
SUFFIXES = (".yaml", ".yml")
LARGEST_FILE = 2**24


class Library:
    """The user's config folders, then the bundled one. The first to have a name wins."""

    def __init__(self, folders: Sequence[Path] = ()) -> None:
        for folder in folders:
            if not folder.is_dir():
                raise UsageError(f"the config folder {folder} does not exist.")
        self.user_folders = tuple(folders)

    def names(self, group: str) -> dict[str, Path]:
        found: dict[str, Path] = {}
        for folder in (*self.user_folders, BUNDLED):
            for path in sorted((folder / group).rglob("*")):
                if path.suffix.lower() in SUFFIXES and path.is_file():
                    found.setdefault(path.relative_to(folder / group).with_suffix("").as_posix(), path)
        return dict(sorted(found.items()))

    def find(self, group: str, reference: str, beside: Path | None = None) -> tuple[str, Path]:
        """The name and file that a name or a path refers to. Paths start at `beside`, if given."""
        names = self.names(group)
        if Path(reference).suffix.lower() not in SUFFIXES:
            if reference not in names:
                raise unknown(group, reference, names)
            return reference, names[reference]
        path = (beside or Path()) / os.path.expanduser(reference)
        if not os.path.isfile(path):
            raise missing_file(f"{group} file", path)
        return path.stem, path


def missing_file(kind: str, path: Path) -> UsageError:
    neighbours = sorted(path.parent.glob(f"*{path.suffix}")) if os.path.isdir(path.parent) else []
    nearest = get_close_matches(path.name, [neighbour.name for neighbour in neighbours], n=1)
    hint = f" Did you mean '{path.with_name(nearest[0])}'?" if nearest else ""
    return UsageError(f"the {kind} '{path}' does not exist.{hint}")


class _Loader(yaml.SafeLoader):
    """Refuses duplicate keys, and leaves as text what YAML 1.1 would misread: 010, 1:30 and dates."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"duplicate key {key.value}", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_decimal(self, node: yaml.ScalarNode) -> int | str:
        return int(node.value) if re.fullmatch(r"[-+]?(0|[1-9][0-9]*)", node.value) else node.value


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_decimal)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda loader, node: node.value)


def read_yaml(path: Path) -> Any:
    """The file as plain data, with interpolations left as they are."""
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise UsageError(f"{path} is larger than {LARGEST_FILE >> 20} MiB.")
        content = path.read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}.") from error
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError:
        text = content.decode("cp1252", errors="replace")
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UsageError(f"{path}{line}: broken YAML: {error.problem}.") from error
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise UsageError(f"{path}: broken YAML: {first_line(error)}.") from error
