"""Builds a problem around any plain PyTorch function: it learns the results from one run, and derives their budgets."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from inspect import Parameter
from typing import Any

import torch
from torch import Tensor

from runner.core.errors import MalformedCase
from runner.numerics.blockwise.cut import BLOCK_ELEMENTS, FEWEST_BLOCKS, Cut, find_cut
from runner.numerics.blockwise.derived_answers import DerivedAnswers
from runner.numerics.derived.as_written import run_as_written
from runner.numerics.derived.wide_tensor import eager
from runner.numerics.formats import ITEM_BYTES, Arithmetic
from runner.numerics.random.drawing import Drawing
from runner.numerics.random.random_answer import RandomAnswers
from runner.ops.builders.observation import observe
from runner.ops.builders.run_count import RunCount
from runner.ops.builders.shared import half_of, other_conventions
from runner.ops.draw import OTHER_RANDOM, RANDOM, Draw, Probe, Tensors, empty_tensors, spec_of
from runner.ops.files.kinds import FunctionCode
from runner.ops.general_probes import MILD_BLEND, Bounds, Probed, probed
from runner.ops.problem import BuildContext, Differentiation, Inputs, Mistake, Problem, Reference
from runner.ops.reference_probes import ReferenceProbes
from runner.opspec.code import JUDGING_BYTES
from runner.opspec.outline import Cost, Outline, outline_of
from runner.opspec.shape import Shape
from runner.opspec.tensors import Layout, Specs, total_bytes, total_elements
from runner.standalone.calling import flattened, kind_of
from runner.standalone.placement import on, placed
from runner.standalone.signatures import Callee
from runner.standalone.tensor_trees import Call, device_of

# A repro script can spell values of these types.
PLAIN_TYPES = (bool, int, float, str, type(None), torch.dtype)
# For an unknown op, any wider budget could excuse a fault that has nothing to do with precision.
HINTED_PRECISIONS = ("tf32", "bf16_operands", "fp8_accumulate", "half_scores", "half_accumulate")
# A replay holds each element in float64, and a noisy one a few temporaries beside it.
BYTES_IN_REPLAY = 12


@dataclass(frozen=True)
class Observed:
    """What one run of a reference has shown."""

    outputs: Specs
    updates: tuple[str, ...]
    aliases: dict[str, str]  # results that are updated inputs
    clobbers: tuple[str, ...]  # inputs that it changes, though they are no results
    count: RunCount
    cut: Cut | None = None  # into blocks, if the case is large
    is_random: bool = False


@dataclass(frozen=True, kw_only=True)
class PlainFunction:
    """A reference, with the way to draw its inputs."""

    callee: Callee
    # Fills the tensors with a plain draw. It gives the bounds of the floats that are mere noise, which probes may vary.
    draw: Callable[[Shape, Tensors, Draw], dict[str, Bounds]]
    special_probes: Sequence[Probe] = ()  # whose values `draw` itself gives
    undefined: Callee | None = None  # gives masks of the inputs and the results, for the slots that hold nothing
    outline: Callable[[Shape], Outline] = outline_of  # without the results
    draws_on_any_device: bool = False  # if not, `draw` gets tensors on the host
    finds_updates: bool = False  # whether all inputs that it changes are results
    finish: Callable[[Problem, Observed], Problem] = lambda problem, observed: problem  # at every shape

    def plain(self, shape: Shape, tensors: Tensors, draw: Draw) -> Probed:
        """Fills the tensors with a plain draw."""
        with torch.device("cpu") if draw.device != "cpu" else nullcontext():  # so a seed gives the same on any device
            if self.draws_on_any_device or draw.device == "cpu":
                return probed(tensors, self.draw(shape, tensors, draw))
            on_host, own = empty_tensors({name: spec_of(tensor) for name, tensor in tensors.items()}), copy(draw)
            own.device = "cpu"
            bounds = self.draw(shape, on_host, own)
        for name, tensor in tensors.items():
            tensor.copy_(on_host[name])
        return probed(tensors, bounds)

    def fill(self, shape: Shape, tensors: Tensors, draw: Draw) -> None:
        draw.probe.apply(self.plain(shape, tensors, draw), draw)


def problem_of_function(function: PlainFunction, shape: Shape, context: BuildContext) -> Problem:
    outline = function.outline(shape)
    observed = observe(outline, partial(function.plain, shape), partial(_observed, function, outline, context), context)
    return _problem_at(function, observed, context, shape)


def caller(callee: Callee, outline: Outline) -> Call:
    """Makes a function from the inputs to every result, the updated inputs included."""
    offered, code = named_values(outline), outline.shape.op.code
    assert isinstance(code, FunctionCode)

    def call(tensors: Tensors) -> Tensors:
        returned = _named_results(callee(offered | tensors), code.result_names)
        return returned | {name: tensors[name] for name in outline.layout.updated}

    return Drawing(placed(call)) if code.random else placed(call)


def named_values(outline: Outline) -> dict[str, Any]:
    """Gives what a reference or a `make` function may name, beside tensors."""
    shape = outline.shape
    dtypes = {"dtype": getattr(torch, shape.dtype), "out_dtype": getattr(torch, shape.result_dtype)}
    return {**shape.values, **{name: shape[name] for name in shape.op.derived}, **outline.calling.arguments, **dtypes}


def _observed(function: PlainFunction, outline: Outline, context: BuildContext, tensors: Tensors) -> Observed:
    versions, listed = {name: tensor._version for name, tensor in tensors.items()}, outline.layout.updates
    call = caller(function.callee, replace(outline, layout=replace(outline.layout, updates=())))
    with eager(), torch.no_grad(), RunCount(tensors.values()) as count:
        returned = call(tensors)
    changed = [name for name, tensor in tensors.items() if tensor._version != versions[name]]
    if unchanged := [name for name in listed if name not in (*changed, *returned) and tensors[name].numel()]:
        raise MalformedCase(f"updates lists {unchanged[0]}, but the reference does not change it in place")
    weights = outline.calling.weights
    updates = tuple(changed) if function.finds_updates else (*listed, *(name for name in changed if name in weights))
    outputs = {name: spec_of(result) for name, result in returned.items() if name not in updates}
    if not outputs and not updates:
        advice = f": if {', '.join(changed)} is its result, list that under updates" if changed else ""
        raise MalformedCase(f"the reference returns no tensor{advice}")
    cut, largest = None, max(count.largest, *(tensor.numel() for tensor in tensors.values()))
    is_random = isinstance(call, Drawing) and bool(call.sites)
    if not context.without_data and not is_random and largest >= FEWEST_BLOCKS * BLOCK_ELEMENTS:
        call = caller(function.callee, replace(outline, layout=replace(outline.layout, updates=updates)))
        whole, values = returned | {name: tensors[name] for name in updates}, tensors
        if changed or any(tensor.is_meta for tensor in tensors.values()):
            values = _plain_on_host(function, outline, context).tensors
        cut = find_cut(call, values, whole, largest, count.weights, weights)
    return Observed(
        outputs,
        updates,
        aliases={result: name for result in outputs for name in updates if returned[result] is tensors[name]},
        clobbers=tuple(name for name in changed if name not in updates),
        count=count,
        cut=cut,
        is_random=is_random,
    )


def _plain_on_host(function: PlainFunction, outline: Outline, context: BuildContext) -> Probed:
    shape, tensors = outline.shape, empty_tensors(outline.layout.inputs)
    draw = Draw(RANDOM, Arithmetic.of(shape.dtype, shape.result_dtype), context.seed, 0)
    with context.step("while drawing the inputs"):
        return function.plain(shape, tensors, draw)


def _problem_at(function: PlainFunction, observed: Observed, context: BuildContext, shape: Shape) -> Problem:
    """At another shape than the observed one, each answer has the true sizes of the results."""
    problem_at = partial(_problem_at, function, observed, context)
    outline, code = _completed(function.outline(shape), function.callee, observed), shape.op.code
    assert isinstance(code, FunctionCode)
    call = caller(function.callee, outline)

    def undefined(tensors: Tensors) -> Tensors:
        if not function.undefined:
            return {}
        with on(device_of(tensors)):
            return _masks(function.undefined(named_values(outline) | tensors), outline)

    def padding(tensors: Tensors) -> Tensors:
        return {name: mask for name, mask in undefined(tensors).items() if name in tensors}

    def mistakes(tensors: Tensors, result: str) -> Iterator[Mistake]:
        for words, other, _ in other_conventions(shape, tensors):
            yield Mistake(words, problem_at(other).reference.answer if other else None, tensors)

    answers = (RandomAnswers if observed.is_random else DerivedAnswers)(call, observed.cut, undefined)
    plain = partial(_plain_on_host, function, outline, context)
    probes = ReferenceProbes(
        answers.recorded(), plain, observed.cut, outline.calling.weights, function.special_probes, context.step
    )
    inputs = Inputs(
        fill=partial(function.fill, shape),
        probes=probes,
        plain_probes=(OTHER_RANDOM, OTHER_RANDOM),
        milder_blends=(MILD_BLEND,),
        padding=padding,
    )
    reference = Reference(
        answer=answers,
        values=lambda tensors, arithmetic, device: run_as_written(call, tensors),
        runs_on_any_device=not observed.is_random,
        # The test of its distribution tells a kernel that does no work, whatever one call can show.
        is_vetted=observed.is_random,
        has_work=not observed.is_random,
        may_refuse_probes=True,
        mistakes=mistakes,
        precisions=tuple(name for name in HINTED_PRECISIONS if name in (code.precisions or HINTED_PRECISIONS)),
    )
    problem = Problem(
        **vars(outline),
        inputs=inputs,
        reference=reference,
        differentiation=Differentiation(answers=answers),
        half=partial(half_of, shape, problem_at),
    )
    return function.finish(problem, observed)


def _masks(returned: Any, outline: Outline) -> Tensors:
    """Checks what a case's `undefined` gives, and leaves out the masks that hide nothing."""
    if not isinstance(returned, Mapping):
        raise MalformedCase(f"undefined must return a dict of masks, not {kind_of(returned)}")
    for name, mask in returned.items():
        if not (spec := outline.layout.tensors.get(name)):
            raise MalformedCase(f"undefined returns {name}, which is neither an input nor a result")
        if not isinstance(mask, Tensor) or mask.dtype != torch.bool or not 0 < mask.dim() <= len(spec.dims):
            raise MalformedCase(f"undefined must give {name} a bool tensor over its first axes, not {kind_of(mask)}")
        if name in outline.layout.inputs and mask.shape != spec.dims[: mask.dim()]:
            raise MalformedCase(
                f"undefined masks {name} with the shape {list(mask.shape)}, but it is {list(spec.dims)}"
            )
    return {name: mask for name, mask in returned.items() if mask.any()}


def _completed(outline: Outline, callee: Callee, observed: Observed) -> Outline:
    shape, formulas, code = outline.shape, outline.shape.op.formulas, outline.shape.op.code
    assert isinstance(code, FunctionCode)
    layout = replace(outline.layout, outputs=observed.outputs, updates=observed.updates)
    offered = {*layout.inputs, *formulas.inputs, *outline.calling.arguments}
    defaults = {name: value for name, value in callee.defaults.items() if name not in offered and _is_plain(value)}
    defaults |= {name: value for name, value in named_values(outline).items() if name in callee.names - offered}
    calling = replace(
        outline.calling,
        order=tuple(name for name in callee.defaults if name in {*offered, *defaults} - {*outline.calling.weights}),
        defaults={**outline.calling.defaults, **defaults},
        aliases=observed.aliases,
        seed=code.random if observed.is_random and isinstance(code.random, str) else None,
        reference_clobbers=observed.clobbers,
    )
    cost = Cost(outline.cost.flops if formulas.flops else observed.count.flops, formulas.traffic(shape, layout))
    cost = with_replays(cost, layout, observed.count, observed.cut)
    return Outline(shape=shape, layout=layout, cost=cost, calling=calling)


def with_replays(cost: Cost, layout: Layout, count: RunCount, cut: Cut | None) -> Cost:
    """Adds what it takes to derive a budget from a reference whose run had this count."""
    share = min(1, cut.rows / layout.inputs[min(cut.inputs)].dims[cut.axis]) if cut else 1
    split = total_elements({name: spec for name, spec in layout.inputs.items() if not cut or name in cut.inputs})
    shared = total_elements(layout.inputs) - split + count.weights
    in_replay = BYTES_IN_REPLAY * (shared + share * (split + count.peak_elements))
    return replace(
        cost,
        replayed_elements=max(total_elements(layout.tensors), count.largest),
        replayed_steps=count.steps,
        is_in_blocks=cut is not None,
        intermediate_bytes=max(0, count.peak_bytes - total_bytes(layout.outputs)),
        replay_bytes=int(in_replay + share * JUDGING_BYTES * total_elements(layout.results)),
    )


def _named_results(returned: Any, listed_names: tuple[str, ...]) -> Tensors:
    if isinstance(returned, Mapping):
        results = {str(name): value for name, value in returned.items() if value is not None}
    else:
        values = [value for value in flattened(returned) if value is not None]
        if listed_names and len(listed_names) != len(values):
            raise MalformedCase(f"outputs names {len(listed_names)} results, but the reference returns {len(values)}")
        usual = ["out"] if len(values) == 1 else [f"out{number}" for number in range(len(values))]
        names = listed_names or (getattr(returned, "_fields", ()) if len(values) > 1 else ()) or usual
        results = dict(zip(names if len(names) == len(values) else usual, values, strict=True))
    for name, value in results.items():
        if not isinstance(value, Tensor) or spec_of(value).dtype not in ITEM_BYTES:
            what = f"a tensor of {value.dtype}" if isinstance(value, Tensor) else kind_of(value)
            raise MalformedCase(f"the reference returns {what} for {name}, not a real, integer or bool tensor")
    return results


def _is_plain(value: Any) -> bool:
    return value is not Parameter.empty and all(type(leaf) in PLAIN_TYPES for leaf in flattened(value))
