"""Makes an op of a definition of FlashInfer Trace or SOL-ExecBench, alone or with one of its workloads."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import NAMESPACE_OID, uuid5

import msgspec

from runner.benchmarks.code import BenchmarkCode, Solutions
from runner.benchmarks.flashinfer.schema import Definition, TensorEntry, Workload
from runner.core.errors import UsageError, blaming, unknown
from runner.core.job import KernelRef
from runner.numerics.formats import TENSOR_DTYPES
from runner.ops.files.kinds import DERIVED_HUNT
from runner.opspec.expressions import BadExpression, Expression
from runner.opspec.fields import COMMON_FIELDS, Dtype, Field, Size
from runner.opspec.formulas import Condition, Formulas, Halving, Operand
from runner.opspec.op import Op
from runner.opspec.shape import Shape

FORMAT, SOL_FORMAT = "flashinfer", "sol"
# For a variable axis that nothing sets: the size that goes with the first pattern that its name has.
USUAL_SIZES = {
    "num_pages|pool|cache_size|max_seq": 32,
    "kv_indices|total_kv": 23,
    "batch|seqs|^seq_len": 3,
    "heads": 4,
    "": 13,
}
# Some definitions have both axes, and rely on this without stating it.
UNSPOKEN_CONSTRAINT = "len_indptr == batch_size + 1"
USUAL_NUMBERS = {"eps": 1e-6, "scale$": 0.125, "": 0.75}


@dataclass(frozen=True, kw_only=True)
class DefinitionCode(BenchmarkCode):
    builder = "runner.benchmarks.flashinfer.builder:from_definition"
    footprint = "runner.benchmarks.flashinfer.builder:footprint"

    definition: Definition
    workload: Workload | None
    axes: Mapping[str, Expression]
    outputs: Mapping[str, Operand]
    value_constraints: tuple[tuple[str, Expression], ...]  # each as it was written, and with x[-1] spelt x__last
    stored: Mapping[str, tuple[str, str]]  # for each input from a file, that file and its key there
    custom: str | None  # the definition's own function for inputs, if that is to be used
    notes: tuple[str, ...]

    @property
    def variable_axes(self) -> list[str]:
        return [name for name, axis in self.definition.axes.items() if axis.type == "var"]

    def numbers(self, shape: Shape) -> dict[str, Any]:
        """Gives the inputs that are no tensors, as far as they are set."""
        return {name: shape[name] for name in self.definition.inputs if shape.values.get(name) is not None}

    def workload_of(self, shape: Shape) -> dict[str, Any]:
        axes = {name: self.axes[name](shape) for name in self.variable_axes}
        inputs: dict[str, Any] = {name: {"type": "random"} for name in shape.op.formulas.inputs}
        inputs |= msgspec.to_builtins(self.workload.inputs) if self.workload else {}
        inputs |= {name: {"type": "scalar", "value": value} for name, value in self.numbers(shape).items()}
        if self.workload and shape == Shape(shape.op, {}):
            return {"uuid": self.workload.uuid, "axes": axes, "inputs": inputs}
        # Other sizes are another workload.
        return {"uuid": str(uuid5(NAMESPACE_OID, repr((shape.op.name, axes, inputs)))), "axes": axes, "inputs": inputs}

    def sizes_to_fit(self, shape: Shape) -> list[str]:
        return [name for name, field in shape.op.fields.items() if field.hunt]

    def own_solutions(self, op: Op, solutions: Solutions) -> list[KernelRef]:
        found = solutions.get(op.name, [])
        # Several folders of SOL-ExecBench may define one name.
        beside = [kernel for file, kernel in found if Path(os.path.abspath(file)).parent == Path(self.path).parent]
        return beside or [kernel for _, kernel in found]


def definition_op(definition: Definition, path: Path, workload: Workload | None = None, line: Path | None = None) -> Op:
    """`line` is the file that has the workload."""
    with blaming(path if line is None or workload is None else f"{line}, workload {workload.uuid}"):
        try:
            return _Reader(definition, workload).op(path, line)
        except BadExpression as error:
            raise UsageError(f"{error}.") from error


class _Reader:
    def __init__(self, definition: Definition, workload: Workload | None) -> None:
        self._definition, self._workload = definition, workload
        self._given = workload.inputs if workload else {}
        self._variable = [name for name, axis in definition.axes.items() if axis.type == "var"]
        self._tensors = {name: each for name, each in definition.inputs.items() if each.shape is not None}
        # An axis that a constraint gives as a formula follows the others, unless it is set.
        self._tied: dict[str, str] = {}
        for text in [*(definition.constraints or ()), UNSPOKEN_CONSTRAINT]:
            match = re.fullmatch(r"\s*(\w+) *== *([\w +*/()-]+)", text)
            names = set(re.findall(r"[A-Za-z_]\w*", match[2])) if match else {""}
            if match and match[1] in self._variable and names <= definition.axes.keys() - {match[1], *self._tied}:
                self._tied.setdefault(match[1], match[2])

    def op(self, path: Path, line: Path | None) -> Op:
        definition, workload, source = self._definition, self._workload, os.path.abspath(path)
        self._check_names()
        conditions, on_values, notes = self._constraints()
        files = {name: each for name, each in self._given.items() if each.type == "safetensors"}
        fields = dict(self._fields(are_free=not files))
        uuid = workload.uuid if workload else ""
        short_uuid = uuid[:8] if re.fullmatch(r"[\da-f-]{32,36}", uuid) else uuid
        code = DefinitionCode(
            format=SOL_FORMAT if path.name == "definition.json" or not definition.op_type else FORMAT,
            path=source,
            selector=f"{line}:{uuid}" if workload else str(path),
            case_name="_".join(filter(None, [definition.name, short_uuid])),
            reference=f"{source}:run",
            result_names=tuple(definition.outputs),
            random=definition.op_type == "sampling",
            definition=definition,
            workload=workload,
            axes={name: self._size(name) for name in definition.axes},
            outputs={name: self._operand(name, each) for name, each in definition.outputs.items()},
            value_constraints=tuple(on_values),
            stored={name: (_blob(line or path, str(each.path)), str(each.tensor_key)) for name, each in files.items()},
            custom=definition.custom_inputs_entrypoint if self._custom() else None,
            notes=notes,
        )
        counts = [name for name, field in fields.items() if field.hunt == "count"]
        formulas = Formulas(
            requires=conditions,
            inputs={name: self._operand(name, each) for name, each in self._tensors.items()},
            fields_are_arguments=True,
            halvings=tuple(Halving(Expression(f"{name} > 1"), {name: Expression(f"{name} // 2")}) for name in counts),
        )
        return Op(
            name=definition.name,
            digest=hashlib.sha256(repr((source, definition, workload)).encode()).hexdigest()[:16],
            files=(source, *([os.path.abspath(line)] if line else [])),
            fields=COMMON_FIELDS | {"dtype": Field(Dtype, self._dtype())} | fields,
            fixed_dtype=True,
            derived={"result_dtype": Expression("dtype")} | dict(self._derived()),
            formulas=formulas,
            hunt=DERIVED_HUNT,
            code=code,
        )

    def _check_names(self) -> None:
        definition, workload = self._definition, self._workload
        names = [*definition.axes, *definition.inputs, *definition.outputs, *COMMON_FIELDS]
        if name := next((name for name in names if names.count(name) > 1), None):
            raise UsageError(f"the name {name} is taken twice, among axes, inputs, outputs and our own fields.")
        if name := next(iter(self._given.keys() - definition.inputs.keys()), None):
            raise unknown("input", name, definition.inputs)
        if name := next((name for name in self._variable if workload and name not in workload.axes), None):
            raise UsageError(f"it gives no value for the axis {name}.")
        for name, each in self._given.items():
            source = {"scalar": each.value, "safetensors": each.path and each.tensor_key}
            if (source | {"custom": definition.custom_inputs_entrypoint}).get(each.type, "random") is None:
                raise UsageError(f"the {each.type} input {name} does not say where its value comes from.")

    def _fields(self, are_free: bool) -> Iterator[tuple[str, Field]]:
        """A tensor from a file fixes the axes."""
        axes = self._workload.axes if self._workload else {}
        first = next((each.shape[0] for each in self._tensors.values() if each.shape), None)
        for name in self._variable:
            if name in self._tied:
                follows = not axes or self._follows(name, axes)
                yield name, Field(Size | None, None if follows else axes[name])
            else:
                role = None if not are_free else "count" if name == first else "extent"
                yield name, Field(Size, axes.get(name, _usual(name, USUAL_SIZES)), hunt=role)
        for name in (name for name in self._definition.inputs if name not in self._tensors):
            dtype, given = self._definition.inputs[name].dtype, self._given.get(name)
            kind: Any = bool if dtype == "bool" else int if "int" in dtype else float
            usual = None if self._custom() else _usual(name, USUAL_NUMBERS) if kind is float else kind(0)
            yield name, Field(kind | None, given.value if given and given.type == "scalar" else usual)

    def _follows(self, name: str, axes: dict[str, int]) -> bool:
        constants = {name: axis.value for name, axis in self._definition.axes.items()}
        return bool(Expression(self._tied[name])(constants | axes) == axes[name])

    def _custom(self) -> bool:
        is_asked_for = not self._workload or any(each.type == "custom" for each in self._given.values())
        return bool(self._definition.custom_inputs_entrypoint and is_asked_for)

    def _derived(self) -> Iterator[tuple[str, Expression]]:
        for name, axis in self._definition.axes.items():
            if axis.type != "var":
                if (formula := axis.value if axis.type == "const" else axis.expression) is None:
                    raise UsageError(f"the {axis.type} axis {name} has no value.")
                # Each formula reads only axes that are no formulas themselves, so none can refer to itself.
                yield name, self._expanded(str(formula), (name,))

    def _expanded(self, formula: str, within: tuple[str, ...] = ()) -> Expression:
        axes = self._definition.axes
        for name in Expression(formula).names:
            if name not in axes or name in within:
                raise UsageError(f"'{formula}' reads {name}, which is no axis or depends on itself.")

        def spelt(match: re.Match[str]) -> str:
            name = match[0]
            if name in self._tied:
                return f"({name} or {self._expanded(self._tied[name], (*within, name))})"
            is_formula = name in axes and axes[name].type == "expr" and within
            return f"({self._expanded(str(axes[name].expression), (*within, name))})" if is_formula else name

        return Expression(re.sub(r"\b[A-Za-z_]\w*", spelt, formula))

    def _size(self, size: str | int) -> Expression:
        if not str(size).isdigit() and size not in self._definition.axes:
            raise unknown("axis", size, self._definition.axes)
        return self._expanded(str(size))

    def _operand(self, name: str, entry: TensorEntry) -> Operand:
        if entry.dtype not in TENSOR_DTYPES:
            raise UsageError(f"{name} has the dtype {entry.dtype}, which cannot be checked.")
        sizes = ", ".join(map(self._size, entry.shape or ()))
        return Operand(Expression(f"[{sizes}]"), Expression(repr(TENSOR_DTYPES[entry.dtype])))

    def _dtype(self) -> str:
        """The half-precision format that a kernel may round to, if the definition has one."""
        dtypes = [each.dtype for each in (*self._tensors.values(), *self._definition.outputs.values())]
        return next((dtype for dtype in dtypes if dtype in ("bfloat16", "float16")), "float32")

    def _constraints(self) -> tuple[tuple[Condition, ...], list[tuple[str, Expression]], tuple[str, ...]]:
        """Gives those on sizes, those on values, and a note for each other. `x[-1]` is spelt `x__last`."""

        def size(match: re.Match[str]) -> str:
            sizes = (self._tensors[match[1]].shape or []) if match[1] in self._tensors else []
            return str(sizes[int(match[2])]) if -len(sizes) <= int(match[2]) < len(sizes) else match[0]

        conditions, on_values, notes = [], [], []
        for text in self._definition.constraints or ():
            formula = re.sub(r"(\w+)\.shape\[(-?\d{1,2})\]", size, text)
            formula = re.sub(r"(\w+)\[-1\](\.item\(\))?", r"\1__last", formula)
            try:
                names = set(Expression(formula).names)
            except BadExpression:
                names = {""}
            if names <= self._definition.axes.keys():
                conditions.append(Condition(self._expanded(formula)))
            elif names <= {*self._definition.axes, *(f"{name}__last" for name in self._tensors)}:
                on_values.append((text, Expression(formula)))
            else:
                notes.append(f"The constraint '{text}' is not checked: it is more than arithmetic on sizes.")
        return tuple(conditions), on_values, tuple(notes)


def _usual(name: str, table: dict[str, Any]) -> Any:
    return next(value for pattern, value in table.items() if re.search(pattern, name))


def _blob(file: Path, written: str) -> str:
    """The path starts at the data set's root, which is some folder above the file, and may repeat that root's name."""
    parts, folders = Path(written).parts, Path(os.path.abspath(file)).parents
    found = (folder.joinpath(*parts[start:]) for start in range(len(parts)) for folder in folders)
    return str(next((path for path in found if os.path.isfile(path)), written))
