import importlib
from dataclasses import dataclass

MODULES = ("rowwise", "serving", "experts", "quantised", "recurrent", "options")
_found = []


@dataclass(frozen=True)
class Specimen:
    op: str
    fields: dict
    kernel: str
    words: str | None  # that the reason must have; None for a right kernel

    @property
    def name(self):
        return f"{self.op}/{self.kernel.rpartition(':')[2]}[{','.join(map(str, self.fields.values()))}]"


def wrong(op, words="", **fields):
    def mark(kernel):
        _found.append(Specimen(op, fields, f"{kernel.__module__}:{kernel.__name__}", words))
        return kernel

    return mark


def right(op, **fields):
    return wrong(op, None, **fields)


def specimens():
    for name in MODULES:
        importlib.import_module(f"tests.zoo.llm_ops.{name}")
    return list(_found)
