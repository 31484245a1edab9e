"""One call of an operator, as a trace records it."""

import math
from dataclasses import dataclass
from typing import Any

Fields = dict[str, Any]
DTYPES = {"float": "float32", "c10::Half": "float16", "c10::BFloat16": "bfloat16"}


@dataclass(frozen=True)
class OperatorCall:
    """Each list has an entry for each argument. Older traces lack the last two."""

    usual_dtype: str  # a list of tensors is recorded without one
    dims: list[Any]
    types: list[str]
    strides: list[Any]
    values: list[str]

    def dtype(self, *places: int) -> str:
        [name] = {DTYPES[self.types[place]] for place in places}
        return name

    def value(self, place: int) -> str:
        return self.values[place] if self.values else ""

    def number(self, place: int) -> float | None:
        return float(self.value(place)) if self.value(place) else None

    def rows(self, place: int, axes: int = 1) -> Fields:
        dims = self.dims[place]
        return {"dtype": self.dtype(place), "rows": math.prod(dims[:-axes]), "width": math.prod(dims[-axes:])}

    def last_axis(self, place: int) -> None:
        require(self.value(place).strip("[]") in ("-1", str(len(self.dims[0]) - 1)))


def require(condition: object) -> None:
    if not condition:
        raise ValueError("no case has this form")
