"""Makes an op of a KernelBench problem. Its constants are the fields, and a worker learns the rest by running it."""

import ast
import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.benchmarks.code import BenchmarkCode, Solutions
from runner.core.errors import UsageError, first_line
from runner.core.job import KernelRef
from runner.ops.files.kinds import DERIVED_HUNT
from runner.opspec.expressions import BadExpression, Expression
from runner.opspec.fields import COMMON_FIELDS, Dtype, Field, Size
from runner.opspec.formulas import Formulas, Operand
from runner.opspec.op import Op
from runner.reading.files import read_text

FORMAT = "kernelbench"
NEEDED = ("Model", "get_inputs", "get_init_inputs")
# A smaller argument of the constructor is more likely a stride or an axis than a size, so a hunt leaves it alone.
SMALLEST_WIDTH = 16
LONGEST_LIST = 1000


@dataclass(frozen=True, kw_only=True)
class KernelBenchCode(BenchmarkCode):
    builder = "runner.benchmarks.kernelbench.builder:from_kernelbench"
    footprint = "runner.benchmarks.kernelbench.tracing:footprint"
    preload = "torch._dynamo"  # for tensors without data
    entry = "ModelNew"

    def own_solutions(self, op: Op, solutions: Solutions) -> list[KernelRef]:
        path = Path(self.path)
        number, level = re.match(r"\d+", path.name), re.fullmatch(r"level_?(\d+)", path.parent.name)
        return [
            kernel
            for file, kernel in solutions.get(int(number[0]) if number else None, [])
            if not level or int(file.name.split("_")[1]) == int(level[1])
        ]


def kernelbench_op(path: Path) -> Op:
    text = read_text(path)
    try:
        tree = ast.parse(text)
    except (SyntaxError, RecursionError, MemoryError) as error:
        line = f", line {error.lineno}" if isinstance(error, SyntaxError) else ""
        raise UsageError(f"{path}{line}: broken Python: {getattr(error, 'msg', first_line(error))}.") from error
    defined = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    assigned = dict(pair for node in tree.body for pair in _assignments(node))
    if missing := [name for name in NEEDED if name not in (*defined, *assigned)]:
        raise UsageError(f"{path} is no KernelBench problem: it lacks {', '.join(missing)}.")
    constants = {}
    for name in (name for name in assigned if name not in (*COMMON_FIELDS, "op", "name")):
        with suppress(BadExpression, KeyError):
            constants[name] = _constant(assigned[name])

    def sizes_in(node: ast.AST | None, seen: tuple[str, ...] = ()) -> Iterator[str]:
        for name in (each.id for each in ast.walk(node or ast.Pass()) if isinstance(each, ast.Name)):
            if name in constants:
                yield from [name] if _is_size(constants[name]) else []
            elif name not in seen:
                yield from sizes_in(assigned.get(name), (*seen, name))

    calls = [each for each in ast.walk(defined.get("get_inputs", ast.Pass())) if isinstance(each, ast.Call)]
    drawn = [list(sizes_in(each)) for each in calls if getattr(each.func, "attr", "") in ("rand", "randn")]
    roles = {name: "extent" for name in sizes_in(defined.get("get_init_inputs")) if constants[name] >= SMALLEST_WIDTH}
    roles |= dict.fromkeys(sizes_in(defined.get("get_inputs")), "extent")
    roles |= {name: "count" for name in roles if name.startswith("batch")}
    fields = {
        name: Field(Size if name in roles else Any, value, hunt=roles.get(name)) for name, value in constants.items()
    }
    source = os.path.abspath(path)
    # By these a hunt tells small shapes from large ones.
    inputs = {
        f"input{number}": Operand(Expression(f"[{', '.join(sizes)}]"), Expression("dtype"))
        for number, sizes in enumerate(drawn or [[]])
    }
    return Op(
        name=path.stem,
        digest=hashlib.sha256(f"{source}\0{text}".encode()).hexdigest()[:16],
        files=(source,),
        fields=COMMON_FIELDS | {"dtype": Field(Dtype, "float32")} | fields,
        derived={"result_dtype": Expression("dtype")},
        formulas=Formulas(inputs=inputs, are_estimates=True, fields_are_arguments=True),
        hunt=DERIVED_HUNT,
        code=KernelBenchCode(
            format=FORMAT, path=source, selector=str(path), case_name=path.stem, reference=f"{source}:Model"
        ),
    )


def _assignments(node: ast.stmt) -> Iterator[tuple[str, ast.expr]]:
    targets = [node.target] if isinstance(node, ast.AnnAssign | ast.AugAssign) else getattr(node, "targets", [])
    value: Any = getattr(node, "value", None)
    if value:
        for target in targets:
            if isinstance(target, ast.Name):
                yield target.id, target if isinstance(node, ast.AugAssign) else value
            elif isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple | ast.List):
                pairs = zip(target.elts, value.elts, strict=False)
                yield from ((name.id, each) for name, each in pairs if isinstance(name, ast.Name))


def _constant(node: ast.expr) -> Any:
    """Raises KeyError if it reads a name."""
    match node:
        case ast.BinOp(left=ast.List() | ast.Tuple() as items, op=ast.Mult(), right=count):
            if type(times := _constant(count)) is not int or times > LONGEST_LIST:
                raise BadExpression(ast.unparse(node))
            return _constant(items) * times
    return Expression(ast.unparse(node))({})


def _is_size(value: Any) -> bool:
    return type(value) is int and value > 0
