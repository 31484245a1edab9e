"""A case as a file, a sheet, a trace or a model gives it."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.core.job import Occurrence
from runner.reading.files import place


@dataclass(frozen=True, eq=False)
class Layer:
    """Fields as one file, row or command line spells them."""

    fields: Mapping[Any, Any]
    origin: str  # for messages
    literal: bool = False  # whether `${...}` is mere text
    folder: Path = Path()  # where its relative paths start
    columns: tuple[str, ...] = ()  # for a row, all fields of its sheet's header

    def place(self, key: object = None) -> str:
        return place(self.origin, self.fields, key)


@dataclass(frozen=True)
class CaseSpec:
    """A case as a file or a suite gives it, before the command line changes it."""

    name: str | None
    layers: tuple[Layer, ...]  # the last wins
    arguments: tuple[str, ...] = ()  # the words that select it, if it has a file to itself
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    occurrence: Occurrence = dataclasses.field(default_factory=Occurrence)
    set_folder: Path | None = None  # the folder of problems that it was found in
    is_imported: bool = (
        False  # whether it is another project's, so that an impossible shape is no mistake of the user's
    )

    @property
    def origin(self) -> str:
        return self.layers[-1].place() if self.layers else "case"
