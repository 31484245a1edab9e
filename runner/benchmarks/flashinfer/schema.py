"""The JSON files of FlashInfer Trace and SOL-ExecBench. Keys that we have no use for are ignored."""

from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from runner.core.errors import UsageError
from runner.reading.files import read_json

Name = Annotated[str, Meta(pattern=r"^[A-Za-z_]\w*$")]
Length = Annotated[int, Meta(ge=0, le=2**62)]
Kind = TypeVar("Kind")


class Axis(Struct):
    type: Literal["const", "var", "expr"]
    value: Length | None = None
    expression: str | None = None


class TensorEntry(Struct):
    shape: list[str | Length] | None  # None for a Python number
    dtype: str
    description: str | None = None


class Definition(Struct):
    name: Annotated[str, Meta(min_length=1)]
    axes: dict[Name, Axis]
    inputs: Annotated[dict[Name, TensorEntry], Meta(min_length=1)]
    outputs: Annotated[dict[Name, TensorEntry], Meta(min_length=1)]
    reference: str
    op_type: str | None = None
    constraints: list[str] | None = None
    custom_inputs_entrypoint: str | None = None


class Input(Struct, omit_defaults=True):
    type: Literal["random", "scalar", "safetensors", "custom"]
    value: int | float | bool | None = None
    path: str | None = None
    tensor_key: str | None = None


class Tolerance(Struct):
    max_atol: float = 0.01
    max_rtol: float = 0.01
    required_matched_ratio: float = 0.99
    max_error_cap: float | None = None
    allow_negative_inf: bool = False


class Workload(Struct):
    uuid: Annotated[str, Meta(min_length=1)]
    axes: dict[str, Length]
    inputs: dict[str, Input] = {}
    tolerance: Tolerance | None = None


class Trace(Struct):
    definition: str
    workload: Workload


class Source(Struct):
    path: str
    content: str | None = None


class BuildSpec(Struct):
    entry_point: Annotated[str, Meta(pattern=r"^.+::[\w.]+$")]
    language: str | None = None
    languages: list[str] = []
    destination_passing_style: bool = True


class Solution(Struct):
    name: str
    definition: str
    spec: BuildSpec
    sources: list[Source]


def checked(content: Any, kind: type[Kind], where: object) -> Kind:
    try:
        return msgspec.convert(content, kind, strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(f"{where} is no valid {kind.__name__.lower()}: {error}.") from error


def read(path: Path, kind: type[Kind]) -> Kind:
    return checked(read_json(path), kind, path)
