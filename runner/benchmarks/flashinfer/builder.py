"""Builds the problem of a definition of FlashInfer Trace or SOL-ExecBench."""

import json
from dataclasses import dataclass, replace
from functools import partial
from inspect import signature
from pathlib import Path

import torch

from runner.benchmarks.flashinfer import sources
from runner.benchmarks.flashinfer.inputs import AS_UPSTREAM, check_stored, draw_inputs, drawn_numbers, function_of
from runner.benchmarks.flashinfer.reader import DefinitionCode
from runner.benchmarks.flashinfer.tolerances import upstream_verdict
from runner.benchmarks.rules import PublicRules, UpstreamCheck, as_public_problem, loading
from runner.core.errors import Unavailable
from runner.core.job import Job
from runner.core.kernel import Kernel
from runner.numerics.formats import Arithmetic
from runner.ops.builders.function import Observed, PlainFunction, problem_of_function
from runner.ops.draw import Draw, empty_tensors
from runner.ops.problem import Adapter, BuildContext, Problem
from runner.opspec.expressions import Expression
from runner.opspec.outline import Outline, outline_of
from runner.opspec.shape import Shape
from runner.standalone import by_position
from runner.standalone.signatures import Callee

UPSTREAM_DRAWS = 3


def from_definition(shape: Shape, context: BuildContext) -> Problem:
    code = shape.op.code
    assert isinstance(code, DefinitionCode)
    with loading(context):
        check_stored(code, shape)
        numbers, run = drawn_numbers(code, shape, context.seed), function_of(code, "run")
    # Some references take exactly the inputs' names, but in another order.
    own, declared = list(signature(run).parameters), list(code.definition.inputs)
    order = own if set(own) == set(declared) else declared

    def outline(shape: Shape) -> Outline:
        found = outline_of(shape)
        return replace(found, calling=replace(found.calling, arguments={**found.calling.arguments, **numbers}))

    def finish(problem: Problem, observed: Observed) -> Problem:
        return as_public_problem(problem, observed, _Rules(code, order, problem), code.notes)

    reference = Callee(by_position.by_position(run, order))
    function = PlainFunction(callee=reference, draw=partial(draw_inputs, code), outline=outline, finish=finish)
    return problem_of_function(function, shape, context)


def footprint(shape: Shape) -> tuple[int, ...]:
    """Leaves out the tensors that no variable axis changes, such as weights."""
    op, code = shape.op, shape.op.code
    assert isinstance(code, DefinitionCode)

    def varies(size: Expression) -> bool:
        return any(
            name in code.variable_axes or (name in op.derived and varies(op.derived[name])) for name in size.names
        )

    operands = {**op.formulas.inputs, **code.outputs}
    return (sum(operand.spec(name, shape).nbytes for name, operand in operands.items() if varies(operand.shape)),)


@dataclass(frozen=True)
class _Rules(PublicRules):
    code: DefinitionCode
    reference_order: list[str]
    problem: Problem

    def adapter(self, job: Job, device: str) -> Adapter | None:
        """Gives None for a plain function of the user's, which is called as any kernel is."""
        source, _, name = str(job.kernel.target).rpartition(":")
        if job.kernel.is_reference:
            names, is_triton = self.reference_order, False
        elif job.kernel.solution:
            spec = json.loads(Path(source).read_bytes())["spec"]
            languages = [str(each).lower() for each in spec.get("languages") or [spec.get("language")]]
            if not spec["entry_point"].rpartition("::")[0].endswith(".py"):
                only = "only Python and Triton are run"
                raise Unavailable(f"A solution in {', '.join(languages)} cannot be built here: {only}")
            buffers = self.code.result_names if spec.get("destination_passing_style", True) else ()
            names, is_triton = [*self.code.definition.inputs, *buffers], "triton" in languages
        else:
            return None
        arguments = {"source": source, "name": name, "names": names}
        return Adapter(sources.json_kernel, arguments, is_triton)

    def upstream_check(self, job: Job, kernel: Kernel, device: str) -> UpstreamCheck | None:
        if self.code.random:  # FlashInfer-Bench draws 500,000 samples for its own rule
            return None
        problem, call, errors = self.problem, self.problem.as_written, [(0.0, 0.0)]
        assert call is not None
        arithmetic = Arithmetic.of(problem.shape.dtype, problem.shape.result_dtype)
        for number in range(UPSTREAM_DRAWS):
            tensors = empty_tensors(problem.layout.inputs)
            problem.inputs.fill(tensors, Draw(AS_UPSTREAM, arithmetic, job.seed + number, 0))
            tensors = {name: tensor.to(device) for name, tensor in tensors.items()}
            wanted = call({name: tensor.clone() for name, tensor in tensors.items()})
            offered = tensors | {name: torch.zeros_like(wanted[name]) for name in kernel.buffers}
            own = partial(
                kernel.main.function, **kernel.arguments({**job.options, **problem.calling.arguments, **offered})
            )
            for name, found in kernel.named_results(own(), offered).items():
                if (found.shape, found.dtype) != (wanted[name].shape, wanted[name].dtype):
                    return UpstreamCheck(False)
                passed, absolute, relative = upstream_verdict(self.code, found.float(), wanted[name].float())
                if not passed:
                    return UpstreamCheck(False, absolute, relative)
                errors.append((absolute, relative))
        absolute, relative = map(max, zip(*errors, strict=True))
        return UpstreamCheck(True, absolute, relative, (own, partial(call, tensors)))
