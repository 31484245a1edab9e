"""Builds the problem of a KernelBench file."""

import dis
import inspect
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from itertools import count
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils._python_dispatch import _disable_current_modes

from runner.benchmarks.kernelbench import modules
from runner.benchmarks.kernelbench.modules import built_for, run_file, solution_class, without_dropout
from runner.benchmarks.kernelbench.tracing import ForwardTrace, changed_sizes, names_at, stateless, trace
from runner.benchmarks.plain_draws import drawn
from runner.benchmarks.rules import PublicRules, UpstreamCheck, as_public_problem, loading
from runner.core.job import Job
from runner.core.kernel import Kernel
from runner.numerics.blockwise.cut import Cut
from runner.numerics.derived.as_written import run_as_written
from runner.numerics.formats import Arithmetic
from runner.ops.builders.function import Observed, PlainFunction, problem_of_function
from runner.ops.builders.module_weights import some_names, with_module_weights
from runner.ops.draw import RANDOM, Draw, Tensors
from runner.ops.general_probes import FREE, Bounds
from runner.ops.problem import Adapter, BuildContext, Problem
from runner.opspec.outline import Outline, outline_of
from runner.opspec.shape import Shape
from runner.standalone import by_position
from runner.standalone.declining import is_general
from runner.standalone.module_class import BUILDING_SEED, without_data
from runner.standalone.placement import on, placed, without_function_modes
from runner.standalone.signatures import Callee
from runner.standalone.tensor_trees import each, tensors_in
from runner.standalone.weights import module_of

# KernelBench's own check: its number of draws, and its tolerance in float32 and in half precision.
UPSTREAM_DRAWS, UPSTREAM_TOLERANCE, UPSTREAM_HALF_TOLERANCE = 5, 1e-4, 1e-2
# Results are compared so many elements at a time, as their wide copies would not fit beside them.
COMPARED = 2**22
STORES, STORING_FUNCTIONS = ("STORE_ATTR", "STORE_GLOBAL"), ("register_buffer", "setattr", "setdefault", "__dict__")


def from_kernelbench(shape: Shape, context: BuildContext) -> Problem:
    with loading(context):
        model = _Model(shape, trace(shape))
    function = PlainFunction(
        callee=Callee(model.reference),
        draw=model.draw,
        draws_on_any_device=True,
        outline=model.outline,
        finish=model.finish,
    )
    with loading(context):
        function = with_module_weights(function, shape, context, leaves_out=_running_statistics)
    return problem_of_function(function, shape, context)


class _Reference:
    """Each call gets a new copy of the model, so that none leaves anything for the next."""

    def __init__(self, shape: Shape, is_random: bool) -> None:
        self._shape, self._is_random = shape, is_random
        self._copy: nn.Module | None = None  # that has been handed out for the next call

    def module_for(self, arguments: object, has_no_data: bool) -> nn.Module:
        with _disable_current_modes(), without_function_modes():
            self._copy = stateless(_module(self._shape, self._is_random, has_no_data), has_no_data, {})
        return self._copy

    def __call__(self, *arguments: Any) -> Any:
        has_no_data = any(tensor.is_meta for tensor in tensors_in(arguments))
        is_usable = self._copy and all(each.is_meta == has_no_data for each in self._copy.parameters())
        module = self._copy if self._copy and is_usable else self.module_for({}, has_no_data)
        self._copy = None
        return module(*arguments)


class _Model:
    def __init__(self, shape: Shape, traced: ForwardTrace) -> None:
        self._shape, self._trace = shape, traced
        self.reference = by_position.by_position(_Reference(shape, traced.is_random), traced.order)
        self._cut: Cut | None = None
        self._plain: list[str] = []  # the inputs that are plain noise, once get_inputs has run

    def outline(self, shape: Shape) -> Outline:
        declared, traced = outline_of(shape), self._trace
        arguments = {name: value for name, value in declared.calling.arguments.items() if name not in traced.inputs}
        calling = replace(declared.calling, arguments=arguments | traced.plain_arguments, needed=tuple(traced.inputs))
        return replace(declared, layout=replace(declared.layout, inputs=traced.inputs), calling=calling)

    def draw(self, shape: Shape, tensors: Tensors, draw: Draw) -> dict[str, Bounds]:
        """The first draw is the problem's own.

        In later ones, plain noise is standard normal if the model takes that.
        """
        seed, plain = int(draw.randint(0, 2**31)), self._plain
        is_normal = bool(draw.number and plain) and self._takes_any_values
        if not is_normal or tensors.keys() - plain:
            given, self._plain = self._given(seed)
            for name, tensor in tensors.items():
                tensor.copy_(given.pop(name))
        if draw.number and self._plain and self._takes_any_values:
            for name in self._plain:
                draw.fill_normal(tensors[name])
        return dict.fromkeys(self._plain, FREE)

    def finish(self, problem: Problem, observed: Observed) -> Problem:
        self._cut = observed.cut
        traced = self._trace
        problem = as_public_problem(problem, observed, _Rules(self._shape, traced), list(self._notes()))
        steps = max(traced.steps, observed.count.steps)  # with data, a fused recurrence is one step
        cost = replace(problem.cost, bytes_moved=traced.tensor_bytes + traced.weight_bytes, replayed_steps=steps)
        return replace(problem, cost=cost)

    def _given(self, seed: int) -> tuple[dict[str, Any], list[str]]:
        """Gives what get_inputs does, and the names of those that are plain noise."""
        with on(torch.device("cpu")):
            values, is_plain = drawn(names_at(self._shape)["get_inputs"], seed)
        given = dict(zip(self._trace.order, values, strict=True))
        return given, [name for name, value in given.items() if is_plain(value)]

    @cached_property
    def _takes_any_values(self) -> bool:
        """Tells whether the results stay finite on standard-normal values."""
        (given, plain), dtype = self._given(0), getattr(torch, self._shape.dtype)
        draw = Draw(RANDOM, Arithmetic.of(self._shape.dtype, self._shape.dtype), 0, 0)
        for name in plain:
            draw.fill_normal(given[name])
        tensors = {
            name: given[name].to(dtype if given[name].is_floating_point() else None) for name in self._trace.inputs
        }

        def call(tensors: Tensors) -> Tensors:
            return dict(zip(map(str, count()), tensors_in(self.reference(*(given | tensors).values())), strict=False))

        with suppress(Exception):  # it may assert the range of its inputs
            block = self._cut.blocks(tensors)[0].of_all(tensors) if self._cut else tensors
            return all(bool(result.isfinite().all()) for result in run_as_written(placed(call), block).values())
        return False

    def _notes(self) -> Iterator[str]:
        if self._trace.is_random:
            yield "Dropout is off: the model and the solution are in eval mode, except for their batch norm layers."
        if self._trace.has_batch_norm:
            yield "Batch norm uses the batch's statistics, as in KernelBench. Its running statistics are not judged."


class _Rules(PublicRules):
    matches_weights_by_seed = True

    def __init__(self, shape: Shape, traced: ForwardTrace) -> None:
        self._shape, self._trace = shape, traced

    def adapter(self, job: Job, device: str) -> Adapter:
        source, _, name = str(job.kernel.target).rpartition(":")
        arguments = {
            "source": source,
            "name": name,
            "problem": self._shape.op.files[0],
            "sizes": changed_sizes(self._shape),
            "order": self._trace.order,
            "dtype": self._shape.dtype,
            "device": device,
            "is_random": self._trace.is_random,
            "has_weights": bool(self._trace.weight_bytes),
        }
        is_triton = source.endswith(".py") and b"@triton." in Path(source).read_bytes()
        return Adapter(modules.module_kernel, arguments, is_triton)

    def needs_steady_weights(self, kernel: Kernel) -> bool:
        """KernelBench never changes a weight, so a solution may repack one in its first call."""
        return bool(kernel.weights.names) and _stores_later(module_of(kernel.function, {}))

    def remarks(self, kernel: Kernel) -> list[str]:
        if not kernel.weights.unequal:
            return []
        return [
            f"The solution draws its weights in another order than the model, or otherwise: "
            f"{some_names(kernel.weights.unequal)}. It is given the model's here, but KernelBench matches them by seed."
        ]

    def upstream_check(self, job: Job, kernel: Kernel, device: str) -> UpstreamCheck:
        """Casts every tensor, varies nothing, leaves dropout on, and gives both sides the very same tensors."""
        dtype, sizes = getattr(torch, self._shape.dtype), changed_sizes(self._shape)
        source, _, name = str(job.kernel.target).rpartition(":")
        names = run_file(self._shape.op.files[0], sizes)
        model, solution = built_for(names, names["Model"]).to(device, dtype), solution_class(names, source, name, sizes)
        solution = built_for(names, solution).to(device, dtype) if isinstance(solution, type) else solution
        tolerance, worst = UPSTREAM_TOLERANCE if dtype == torch.float32 else UPSTREAM_HALF_TOLERANCE, 0.0
        generator = torch.Generator().manual_seed(BUILDING_SEED)
        for seed in torch.randint(0, 2**32 - 1, (UPSTREAM_DRAWS,), generator=generator).tolist():
            torch.manual_seed(seed)
            arguments = each(lambda tensor: tensor.to(device, dtype), list(names["get_inputs"]()))
            torch.manual_seed(seed)
            wanted, found = model(*arguments), solution(*arguments)
            if wanted.shape != found.shape:
                return UpstreamCheck(False)
            pieces = list(zip(wanted.reshape(-1).split(COMPARED), found.reshape(-1).split(COMPARED), strict=True))
            worst = max(worst, *(float((right.double() - own.double()).abs().max()) for right, own in pieces))
            if not all(torch.allclose(right, own, tolerance, tolerance) for right, own in pieces):
                return UpstreamCheck(False, worst)
            del wanted, found, pieces
        return UpstreamCheck(True, worst, None, (partial(solution, *arguments), partial(model, *arguments)))


@lru_cache(2)
def _module(shape: Shape, is_random: bool, has_no_data: bool) -> nn.Module:
    build = partial(built_for, names_at(shape), names_at(shape)["Model"])
    model = (without_data(build) if has_no_data else build()).to(getattr(torch, shape.dtype))
    return without_dropout(model) if is_random else model


def _running_statistics(model: nn.Module) -> list[str]:
    """KernelBench leaves its models in training mode, where these change no result."""
    norms = [(name, part) for name, part in model.named_modules() if isinstance(part, nn.modules.batchnorm._NormBase)]
    return [buffer for name, part in norms if part.training for buffer, _ in part.named_buffers(name)]


def _stores_later(solution: nn.Module) -> bool:
    """Tells whether a method of its own, other than a constructor, sets an attribute or a global."""
    kinds = {kind for part in solution.modules() for kind in type(part).__mro__ if not is_general(kind.__module__)}
    methods = [each for kind in kinds for name, each in vars(kind).items() if name != "__init__"]
    codes = [getattr(inspect.unwrap(each), "__code__", None) for each in methods]
    return any(isinstance(each, cached_property) for each in methods) or any(
        instruction.opname in STORES or instruction.argval in STORING_FUNCTIONS
        for code in filter(None, codes)
        for instruction in dis.get_instructions(code)
    )
