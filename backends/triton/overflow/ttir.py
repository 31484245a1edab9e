"""Reads Triton's IR from its text, which has changed less between versions than its Python bindings have."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from backends.triton.source_lines import place

_OPERATION = re.compile(r'(?:(%[^=]+) = )?"?([\w.]+)"?(.*)')
_VALUE = re.compile(r"%[\w.$-]+(?:#\d+)?")
_LOCATION = re.compile(r"#loc\d*")
_TYPE = re.compile(r"(?:tensor<((?:\d+x)*))?(!tt\.ptr<)?([a-z]+)(\d+)")
# The name of the operation that stands for the label of a block. Its results are the block's arguments.
LABEL = "label"


@dataclass(frozen=True)
class Type:
    shape: tuple[int, ...] = ()
    bits: int = 0  # of an element, or of what a pointer points to
    is_pointer: bool = False
    is_integer: bool = False


@dataclass
class Operation:
    name: str
    results: list[str]
    operands: list[str]
    text: str  # all that follows its name, but for its location
    line: str = ""
    regions: list[list["Operation"]] = field(default_factory=list)

    @cached_property
    def type(self) -> Type:
        """Gives the type of its result. For an operation on pointers, that of the pointers."""
        types = self.text.rpartition(" : ")[2]
        last = re.split(r" -> | to ", types)[-1]
        if not (found := _TYPE.search(last.rpartition(", ")[2] if self.name == "arith.select" else last)):
            return Type(bits=1, is_integer=True) if self.text.strip() in ("true", "false") else Type()
        shape = tuple(map(int, (found[1] or "").split("x")[:-1]))
        return Type(shape, int(found[4]), bool(found[2]), found[3] == "i")


@dataclass
class Function:
    arguments: list[str]
    body: list[Operation]


def parse(text: str) -> Function | None:
    """Gives the kernel's own function. Gluon kernels have no such IR."""
    definitions = dict(re.findall(r"^(#loc\d*) = (.*)", text, re.MULTILINE))
    lines = (line.strip() for line in text.splitlines())
    if not (header := next((line for line in lines if line.startswith("tt.func public")), None)):
        return None
    return Function(_VALUE.findall(header), _regions(lines, definitions)[0][0])


def _regions(lines: Iterator[str], definitions: dict[str, str]) -> tuple[list[list[Operation]], str]:
    """Reads up to the line that closes an operation's last region, and gives that line too."""
    regions: list[list[Operation]] = [[]]
    for line in lines:
        if line.startswith("}") and line.endswith("{"):
            regions.append([])
        elif line.startswith("}"):
            return regions, line
        elif line.startswith("^"):
            regions[-1].append(Operation(LABEL, _VALUE.findall(line), [], re.split(r"[:(]", line)[0]))
        elif found := _OPERATION.fullmatch(line):
            text = found[3].partition(" loc(")[0]
            operation = Operation(found[2], _results(found[1] or ""), _VALUE.findall(text), text)
            if line.endswith("{"):
                operation.regions, line = _regions(lines, definitions)
            operation.line = _line_of(line, definitions)
            regions[-1].append(operation)
    return regions, ""


def _results(text: str) -> list[str]:
    """Spells %name:2 as its uses do."""
    groups = [group.partition(":") for group in text.split(", ") if group]
    return [f"{name}#{number}" if count else name for name, _, count in groups for number in range(int(count or 1))]


def _line_of(text: str, definitions: dict[str, str]) -> str:
    """Follows a location to the innermost line that is not in Triton's own library."""
    if found := re.search(r'"([^"]+)":(\d+)', text):
        return "" if "/triton/language/" in found[1] else place(found[1], int(found[2]))
    lines = (_line_of(definitions.get(name, ""), definitions) for name in _LOCATION.findall(text))
    return next(filter(None, lines), "")
