"""How a reference states its case, and how a kernel says which reference it is tried against."""

import importlib
from dataclasses import dataclass
from types import SimpleNamespace

MODULES = "norms activations losses positions routing quantisation products attention scans backward backward_products"
KEYS = ("precision", "grad", "clobbers")
_found = []


@dataclass(frozen=True)
class Specimen:
    kernel: str  # as kernel= takes it
    case: dict  # as a case file holds it
    keys: dict  # keys of the command line
    right: bool

    @property
    def name(self):
        op = self.case.get("op") or self.case["reference"].rpartition(":")[2]
        return f"{op}/{self.kernel.rpartition(':')[2]}[{self.case['dtype']}]"


def path_of(function):
    return f"{function.__module__}:{function.__name__}"


def case(inputs, dtype="bfloat16", make=None, **more):
    def mark(reference):
        reference.case = {"reference": path_of(reference), "dtype": dtype, "inputs": inputs, **more}
        if make:
            reference.case["make"] = path_of(make)
        return reference

    return mark


def built_in(op, **fields):
    """Stands in for a reference, for the kernels of a built-in op."""
    return SimpleNamespace(case={"op": op, "dtype": "bfloat16", **fields})


def _marker(is_right, reference, changes):
    keys = {key: changes.pop(key) for key in KEYS if key in changes}

    def mark(kernel):
        _found.append(Specimen(path_of(kernel), reference.case | changes, keys, is_right))
        return kernel

    return mark


def right(reference, **changes):
    return _marker(True, reference, changes)


def wrong(reference, **changes):
    return _marker(False, reference, changes)


def specimens():
    for name in MODULES.split():
        importlib.import_module(f"tests.zoo.references.{name}")
    return list(_found)
