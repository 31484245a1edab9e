"""Reads users' files as plain data, however they were saved, and refuses those that would take long to read."""

import json
import os
import re
from collections import Counter
from collections.abc import ValuesView
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml
from bs4.dammit import UnicodeDammit

from runner.core.errors import UsageError, first_line
from runner.reading.numerals import WrittenFloat

LARGEST_FILE, DEEPEST, MOST_ALIASES, MOST_VALUES, MOST_CHARACTERS = 2**22, 32, 10_000, 1_000_000, 2**24
TOO_DEEP = f"nested more than {DEEPEST} deep"
WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class Located(dict[Any, Any]):
    """A mapping that knows the line of each of its keys."""

    lines: dict[Any, int]


def place(origin: object, mapping: object, key: object = None) -> str:
    """Names the file and line of the key, or of the mapping if there is no key."""
    lines = getattr(mapping, "lines", {})
    line = lines.get(key) or min(lines.values(), default=None)
    return f"{origin}, line {line}" if line else str(origin)


def existing_file(kind: str, path: Path) -> Path:
    if os.path.isfile(path):
        return path
    if os.path.lexists(path):
        raise UsageError(f"the {kind} '{path}' is not a regular file, or a link to one.")
    neighbours = [each.name for each in path.parent.glob("*")] if os.path.isdir(path.parent) else []
    nearest = get_close_matches(path.name, [name for name in neighbours if name.endswith(path.suffix)], n=1)
    hint = f" Did you mean '{path.with_name(nearest[0])}'?" if nearest else ""
    raise UsageError(f"the {kind} '{path}' does not exist.{hint}")


def read_text(path: Path, largest: int = LARGEST_FILE) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(largest + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}.") from error
    if len(content) > largest:
        raise UsageError(f"{path} is larger than {largest >> 20} MiB.")
    if content.startswith(WORKBOOKS):
        raise UsageError(
            f"{path} is a workbook or an archive, not text: save it as CSV, or as .xlsx under that ending."
        )
    text = UnicodeDammit(content, user_encodings=[json.detect_encoding(content), "cp1252"]).unicode_markup or ""
    if "\0" in text:
        raise UsageError(f"{path} is not text: it has NUL bytes.")
    # \x1a is the end-of-file mark of DOS.
    return re.sub("\r\n?", "\n", text).lstrip("\ufeff").removesuffix("\x1a")


def check_size_for_omegaconf(value: object, what: object) -> None:
    """OmegaConf needs minutes or gigabytes for values that our own readers handle easily."""
    if len(str(value)) > 2**17:
        raise UsageError(f"{what} must be at most 128 KiB, with aliases expanded.")


def read_json(path: Path) -> Any:
    try:
        content = json.loads(read_text(path), object_pairs_hook=_without_duplicates)
    except json.JSONDecodeError as error:
        raise UsageError(f"{path}, line {error.lineno}: broken JSON: {error.msg}.") from error
    except RecursionError as error:
        raise UsageError(f"{path}: {TOO_DEEP}.") from error
    except ValueError as error:
        raise UsageError(f"{path}: broken JSON: {first_line(error).partition(';')[0]}.") from error
    level = [content]
    for _ in range(DEEPEST):
        groups = [each.values() if isinstance(each, dict) else each for each in level]
        level = [item for group in groups if isinstance(group, ValuesView | list) for item in group]
    if any(isinstance(each, dict | list) for each in level):
        raise UsageError(f"{path}: {TOO_DEEP}.")
    return content


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        raise ValueError(f'duplicate key "{Counter(key for key, _ in pairs).most_common(1)[0][0]}"')
    return mapping


def read_yaml(path: Path) -> Any:
    """The file as plain data. Every key is text, and interpolations are left as they are."""
    text = read_text(path)
    try:
        _check_extent(text)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " The file has a no-break space, which YAML does not read as a space." if "\xa0" in text else ""
        raise UsageError(f"{path}{line}: broken YAML: {error.problem}.{hint}") from error
    except yaml.YAMLError as error:
        raise UsageError(f"{path}: broken YAML: {first_line(error)}.") from error


def _broken(problem: str, where: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=where.start_mark)


@dataclass
class _Extent:
    """The size of a value, with all that its aliases stand for."""

    values: int = 1
    characters: int = 0
    depth: int = 0


def _check_extent(text: str) -> None:
    """Runs before anything is built, because a few aliases of aliases can stand for billions of values."""
    anchored: dict[str | None, _Extent] = {}
    enclosing, aliases = [_Extent()], 0
    for event in yaml.parse(text, _Loader):
        part = _Extent(0)
        if isinstance(event, yaml.CollectionStartEvent):
            enclosing.append(_Extent())
            anchored[event.anchor] = enclosing[-1]
        elif isinstance(event, yaml.CollectionEndEvent):
            part = enclosing.pop()
            part.depth += 1
        elif isinstance(event, yaml.ScalarEvent):
            part = anchored[event.anchor] = _Extent(1, len(event.value))
        elif isinstance(event, yaml.AliasEvent):
            part, aliases = anchored.get(event.anchor, part), aliases + 1
            if aliases > MOST_ALIASES:
                raise _broken(f"more than {MOST_ALIASES:,} aliases", event)
            if any(part is each for each in enclosing):
                raise _broken("an alias is inside the value that it stands for", event)
        whole = enclosing[-1]
        whole.values, whole.characters = whole.values + part.values, whole.characters + part.characters
        whole.depth = max(whole.depth, part.depth)
        if len(enclosing) - 1 + whole.depth > DEEPEST:
            raise _broken(TOO_DEEP, event)
        if whole.values > MOST_VALUES or whole.characters > MOST_CHARACTERS:
            limits = f"{MOST_VALUES:,} values or {MOST_CHARACTERS >> 20} MiB of text"
            raise _broken(f"more than {limits}, with aliases expanded", event)


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Refuses duplicate keys, and leaves as text what YAML 1.1 would misread: 010, 1:30 and dates."""

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        tag = node.tag.replace("tag:yaml.org,2002:", "!!")
        if tag not in ("!!map", "!!seq", "!!str", "!!int", "!!float", "!!bool", "!!null", "!!timestamp"):
            raise _broken(f"the tag {tag} is not supported", node)
        try:
            return super().construct_object(node, deep=True)
        except (ValueError, LookupError) as error:
            raise _broken(f"cannot read '{node.value}' as {tag}", node) from error

    def construct_scalar(self, node: yaml.ScalarNode) -> str:
        if "\0" in (text := super().construct_scalar(node)):
            raise _broken("text must not hold a NUL character", node)
        return text

    def construct_located(self, node: yaml.MappingNode) -> Located:
        if not isinstance(node, yaml.MappingNode):
            raise _broken("!!map needs a mapping", node)
        self.flatten_mapping(node)
        mapping = Located((self.construct_scalar(key), self.construct_object(value)) for key, value in node.value)
        mapping.lines = {key.value: key.start_mark.line + 1 for key, _ in node.value}
        return mapping

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        """Checks each mapping once, because after a merge with << it may hold a key twice."""
        seen = set()
        if not (vars(node).get("checked")):
            for key, _ in node.value:
                if not isinstance(key, yaml.ScalarNode):
                    raise _broken("a key must be text, not a list or a mapping", key)
                if key.value in seen:
                    raise _broken(f"duplicate key {key.value}", key)
                seen.add(key.value)
        vars(node)["checked"] = True
        super().flatten_mapping(node)

    def construct_decimal(self, node: yaml.ScalarNode) -> int | str:
        text = self.construct_scalar(node)
        return int(text) if re.fullmatch(r"[-+]?(0|[1-9][0-9]*)", text) else text

    def construct_written(self, node: yaml.ScalarNode) -> float | str:
        text = self.construct_scalar(node)
        return text if ":" in text else WrittenFloat(self.construct_yaml_float(node), text)


_Loader.add_constructor("tag:yaml.org,2002:map", _Loader.construct_located)
_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_decimal)
_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.construct_written)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_scalar)
