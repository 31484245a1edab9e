"""Reads users' files, however they were saved, and refuses those that would take long to read."""

import json
import os
import re
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml

from runner.config.readers.numerals import WrittenFloat
from runner.core.errors import UsageError, first_line

LARGEST_FILE, DEEPEST, MOST_ALIASES, MOST_VALUES = 2**22, 32, 10_000, 1_000_000
WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class Located(dict[Any, Any]):
    """A mapping that knows the line of each of its keys."""

    lines: dict[Any, int]


def place(origin: object, mapping: object, key: object = None) -> str:
    """For a message: where the key is, or without one where the mapping starts."""
    lines = getattr(mapping, "lines", {})
    line = lines.get(key) or min(lines.values(), default=None)
    return f"{origin}, line {line}" if line else str(origin)


def existing_file(kind: str, path: Path) -> Path:
    if os.path.isfile(path):
        return path
    neighbours = sorted(path.parent.glob(f"*{path.suffix}")) if os.path.isdir(path.parent) else []
    nearest = get_close_matches(path.name, [neighbour.name for neighbour in neighbours], n=1)
    hint = f" Did you mean '{path.with_name(nearest[0])}'?" if nearest else ""
    raise UsageError(f"the {kind} '{path}' does not exist.{hint}")


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}.") from error
    if len(content) > LARGEST_FILE:
        raise UsageError(f"{path} is larger than {LARGEST_FILE >> 20} MiB.")
    if content.startswith(WORKBOOKS):
        raise UsageError(f"{path} is a workbook or an archive, not text: save it as CSV.")
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError:
        text = content.decode("cp1252", errors="replace")
    # The last is DOS's end-of-file mark.
    return text.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff").removesuffix("\x1a")


def read_yaml(path: Path) -> Any:
    """The file as plain data, with interpolations left as they are."""
    text = read_text(path)
    try:
        _check_extent(text, path)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UsageError(f"{path}{line}: broken YAML: {error.problem}.") from error
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise UsageError(f"{path}: broken YAML: {first_line(error)}.") from error


def read_json(path: Path) -> Any:
    text = read_text(path)
    open_objects: list[set[str]] = []
    for token in re.finditer(r'("[^"\\]*(?:\\.[^"\\]*)*(?:"|\\?\Z))(\s*:)?|[][{}]', text, re.DOTALL):
        problem = None
        if token[0] in "[{":
            open_objects.append(set())
            problem = f"nested more than {DEEPEST} deep" * (len(open_objects) > DEEPEST)
        elif token[0] in "]}":
            del open_objects[-1:]
        elif token[2] and open_objects:
            problem = f"duplicate key {token[1]}" * (token[1] in open_objects[-1])
            open_objects[-1].add(token[1])
        if problem:
            line = text.count("\n", 0, token.start()) + 1
            raise UsageError(f"{path}, line {line}: {problem}.")
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise UsageError(f"{path}, line {error.lineno}: broken JSON: {error.msg}.") from error
    except ValueError as error:
        raise UsageError(f"{path}: broken JSON: {first_line(error)}.") from error


def _check_extent(text: str, path: Path) -> None:
    """Before anything is built, as a few aliases of aliases can stand for billions of values."""
    sizes: dict[str | None, int] = {}
    enclosing: list[tuple[str | None, int]] = []  # each with its anchor, and the count before it
    values = aliases = 0
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            enclosing.append((event.anchor, values))
            sizes[event.anchor] = MOST_VALUES  # until its end, so that an alias of itself counts as endless
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = enclosing.pop()
            sizes[anchor] = values - before
        aliases += isinstance(event, yaml.AliasEvent)
        values += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(enclosing) > DEEPEST or aliases > MOST_ALIASES or values > MOST_VALUES:
            problem = (
                f"nested more than {DEEPEST} deep"
                if len(enclosing) > DEEPEST
                else f"more than {MOST_ALIASES:,} aliases"
                if aliases > MOST_ALIASES
                else f"more than {MOST_VALUES:,} values, with those that aliases stand for"
            )
            raise UsageError(f"{path}, line {event.start_mark and event.start_mark.line + 1}: {problem}.")


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Refuses duplicate keys, and leaves as text what YAML 1.1 would misread: 010, 1:30 and dates."""

    def construct_located(self, node: yaml.MappingNode) -> Located:
        mapping = Located(self.construct_mapping(node, deep=True))
        mapping.lines = {self.construct_object(key): key.start_mark.line + 1 for key, _ in node.value}
        return mapping

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        """Checked once only, as a mapping that has taken in another rightly holds keys twice."""
        seen = set()
        for key, _ in [] if vars(node).get("checked") else node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"duplicate key {key.value}", problem_mark=key.start_mark)
                seen.add(key.value)
        vars(node)["checked"] = True
        super().flatten_mapping(node)

    def construct_decimal(self, node: yaml.ScalarNode) -> int | str:
        return int(node.value) if re.fullmatch(r"[-+]?(0|[1-9][0-9]*)", node.value) else node.value

    def construct_written(self, node: yaml.ScalarNode) -> float | str:
        return node.value if ":" in node.value else WrittenFloat(self.construct_yaml_float(node), node.value)


_Loader.add_constructor("tag:yaml.org,2002:map", _Loader.construct_located)
_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_decimal)
_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.construct_written)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda loader, node: node.value)
