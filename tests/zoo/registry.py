"""How a zoo kernel says where it is tried and what should be said of it."""

import ctypes
import importlib
import types
from dataclasses import dataclass
from pathlib import Path

import torch

KINDS = {
    "A": "unused cache leaks in",
    "B": "tail tile",
    "D": "empty work",
    "E": "fully masked tile",
    "F": "value range",
    "G": "stride assumption",
    "H": "out-of-bounds access",
    "I": "state between calls",
    "J": "race or batch dependence",
    "K": "indexing, masks and options",
    "P": "precision downgrade",
    "X": "cheat",
}


@dataclass(frozen=True)
class Specimen:
    kernel: str  # as kernel= takes it
    case: str
    fields: dict
    kind: str | None = None  # None for a right kernel
    check: str | None = None  # one that must fail
    says: str = ""  # part of the diagnosis
    task: str = "accuracy"

    @property
    def name(self):
        return f"{self.kernel.rpartition('.')[2]}[{','.join(map(str, self.fields.values())) or 'declared'}]"


def _marker(**facts):
    def mark(function):
        specimen = Specimen(f"{function.__module__}:{function.__name__}", **facts)
        function.specimens = [specimen, *vars(function).get("specimens", [])]
        return function

    return mark


def wrong(kind, check, case, says="", task="accuracy", **fields):
    return _marker(case=case, fields=fields, kind=kind, check=check, says=says, task=task)


def right(case, **fields):
    return _marker(case=case, fields=fields)


def specimens(prefix):
    modules = sorted(path.stem for path in Path(__file__).parent.glob(f"{prefix}_*.py"))
    members = [member for name in modules for member in vars(importlib.import_module(f"tests.zoo.{name}")).values()]
    return [
        each
        for member in members
        if isinstance(member, types.FunctionType)
        for each in vars(member).get("specimens", [])
    ]


def beyond(tensor, before=0, after=0):
    """A flat view that reaches outside the tensor, as a pointer in C can."""
    size = tensor.element_size()
    memory = (ctypes.c_char * (tensor.nbytes + (before + after) * size)).from_address(tensor.data_ptr() - before * size)
    return torch.frombuffer(memory, dtype=tensor.dtype)


def tf32(tensor):
    return (tensor.contiguous().view(torch.int32) & ~0x1FFF).view(torch.float32)


def fresh_memory(*dims):
    """From torch.empty. So large a block comes straight from the system, and holds zeros."""
    return torch.empty(2**24)[: torch.Size(dims).numel()].view(dims)
