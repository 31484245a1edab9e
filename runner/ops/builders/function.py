"""Builds a problem around any plain PyTorch function: it learns the results from one run, and derives their budgets."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from inspect import Parameter
from typing import Any

import torch
from torch import Tensor

from runner.core.errors import MalformedCase
from runner.numerics.answer import Answer, DerivedAnswer
from runner.numerics.derived import Derived, Recorded
from runner.numerics.derived.blocks import run_as_written
from runner.numerics.derived.wide_tensor import eager
from runner.numerics.formats import FORMATS, ITEM_BYTES, Arithmetic
from runner.ops.builders.flop_count import FlopCount
from runner.ops.builders.observation import observe
from runner.ops.builders.shared import half_of, other_conventions
from runner.ops.draw import OTHER_RANDOM, RANDOM, Draw, Probe, Tensors, empty_tensors, spec_of
from runner.ops.files.kinds import FunctionCode
from runner.ops.general_probes import Bounds, general_probes, probed
from runner.ops.problem import BuildContext, Differentiation, Inputs, Mistake, Problem, Reference
from runner.ops.step_probes import step_probes
from runner.opspec.outline import Cost, Outline, outline_of
from runner.opspec.shape import Shape
from runner.opspec.tensors import Specs, total_elements
from runner.standalone.calling import flattened, kind_of
from runner.standalone.signatures import Callee

# A repro script can spell values of these types.
PLAIN_TYPES = (bool, int, float, str, type(None), torch.dtype)
# For an unknown op, any wider budget could excuse a fault that has nothing to do with precision.
HINTED_PRECISIONS = ("tf32", "bf16_operands", "half_scores", "half_accumulate")
# Without floats to vary, so many further plain draws take the place of the probes.
PLAIN_DRAWS = 3
# The probes that steer values hold the whole reference under autograd.
MOST_ELEMENTS_TO_STEER = 2**22


@dataclass(frozen=True)
class Observed:
    """What one run of a reference has shown."""

    outputs: Specs
    updates: tuple[str, ...]
    aliases: dict[str, str]  # results that are updated inputs
    clobbers: tuple[str, ...]  # inputs that it changes, though they are no results
    flops: int
    steps: int
    elements: int  # that those steps read


@dataclass(frozen=True, kw_only=True)
class PlainFunction:
    """A reference, with the way to draw its inputs."""

    callee: Callee
    # Fills the tensors with a plain draw. It gives the bounds of the floats that are mere noise, which probes may vary.
    draw: Callable[[Shape, Tensors, Draw], dict[str, Bounds]]
    special_probes: Sequence[Probe] = ()  # whose values `draw` itself gives
    undefined: Callee | None = None  # gives masks of the inputs and the results, for the slots that hold nothing
    outline: Callable[[Shape], Outline] = outline_of  # without the results
    finds_updates: bool = False  # whether all inputs that it changes are results
    finish: Callable[[Problem, Observed], Problem] = lambda problem, observed: problem  # at every shape

    def fill(self, shape: Shape, tensors: Tensors, draw: Draw) -> None:
        draw.probe.apply(probed(tensors, self.draw(shape, tensors, draw)), draw)


def problem_of_function(function: PlainFunction, shape: Shape, context: BuildContext) -> Problem:
    outline, bounds = function.outline(shape), dict[str, Bounds]()

    def fill(tensors: Tensors, draw: Draw) -> None:
        bounds.update(probed(tensors, function.draw(shape, tensors, draw)).bounds)

    observed = observe(outline, fill, partial(_observed, function, outline), context)
    return _problem_at(function, observed, bounds, context, shape)


def caller(callee: Callee, outline: Outline) -> Callable[[Tensors], Tensors]:
    """Makes a function from the inputs to every result, the updated inputs included."""
    offered, code = named_values(outline), outline.shape.op.code
    assert isinstance(code, FunctionCode)

    def call(tensors: Tensors) -> Tensors:
        returned = _named_results(callee(offered | tensors), code.result_names)
        return returned | {name: tensors[name] for name in outline.layout.updated}

    return call


def named_values(outline: Outline) -> dict[str, Any]:
    """Gives what a reference or a `make` function may name, beside tensors."""
    shape = outline.shape
    dtypes = {"dtype": getattr(torch, shape.dtype), "out_dtype": getattr(torch, shape.result_dtype)}
    return {**shape.values, **{name: shape[name] for name in shape.op.derived}, **outline.calling.arguments, **dtypes}


def _observed(function: PlainFunction, outline: Outline, tensors: Tensors) -> Observed:
    versions, listed = {name: tensor._version for name, tensor in tensors.items()}, outline.layout.updates
    call = caller(function.callee, replace(outline, layout=replace(outline.layout, updates=())))
    with eager(), torch.no_grad(), FlopCount() as count:
        returned = call(tensors)
    changed = [name for name, tensor in tensors.items() if tensor._version != versions[name]]
    if unchanged := [name for name in listed if name not in (*changed, *returned) and tensors[name].numel()]:
        raise MalformedCase(f"updates lists {unchanged[0]}, but the reference does not change it in place")
    updates = tuple(changed) if function.finds_updates else listed
    outputs = {name: spec_of(result) for name, result in returned.items() if name not in updates}
    if not outputs and not updates:
        advice = f": if {', '.join(changed)} is its result, list that under updates" if changed else ""
        raise MalformedCase(f"the reference returns no tensor{advice}")
    return Observed(
        outputs,
        updates,
        aliases={result: name for result in outputs for name in updates if returned[result] is tensors[name]},
        clobbers=tuple(name for name in changed if name not in updates),
        flops=count.total,
        steps=count.steps,
        elements=count.elements,
    )


def _problem_at(
    function: PlainFunction, observed: Observed, bounds: dict[str, Bounds], context: BuildContext, shape: Shape
) -> Problem:
    """At another shape than the observed one, each answer has the true sizes of the results."""
    problem_at = partial(_problem_at, function, observed, bounds, context)
    outline, code = _completed(function.outline(shape), function.callee, observed), shape.op.code
    assert isinstance(code, FunctionCode)
    recorded = Recorded(call := caller(function.callee, outline))

    def undefined(tensors: Tensors) -> Tensors:
        return _masks(function.undefined(named_values(outline) | tensors), outline) if function.undefined else {}

    def padding(tensors: Tensors) -> Tensors:
        return {name: mask for name, mask in undefined(tensors).items() if name in tensors}

    def answer(tensors: Tensors, arithmetic: Arithmetic, device: str) -> Answer:
        return DerivedAnswer(Derived(recorded, tensors, arithmetic, 0, undefined=undefined(tensors)))

    def mistakes(tensors: Tensors, result: str) -> Iterator[Mistake]:
        for words, other, _ in other_conventions(shape, tensors):
            yield Mistake(words, problem_at(other).reference.answer if other else None, tensors)

    @cache
    def own_probes(arithmetic: Arithmetic) -> list[Probe]:
        if not bounds or total_elements(outline.layout.inputs) > MOST_ELEMENTS_TO_STEER:
            return []
        tensors = empty_tensors(outline.layout.inputs)
        with context.step("while running the reference"):
            plain = probed(tensors, function.draw(shape, tensors, Draw(RANDOM, arithmetic, context.seed, 0)))
            return step_probes(recorded, plain)

    def probes(arithmetic: Arithmetic, blended: bool) -> list[Probe]:
        general = general_probes(bounds, blended) or [OTHER_RANDOM] * (1 if blended else PLAIN_DRAWS)
        return [*function.special_probes, *general, *([] if blended else own_probes(arithmetic))]

    inputs = Inputs(
        fill=partial(function.fill, shape), probes=probes, plain_probes=(OTHER_RANDOM, OTHER_RANDOM), padding=padding
    )
    reference = Reference(
        answer=answer,
        values=lambda tensors, arithmetic, device: run_as_written(call, tensors),
        may_refuse_probes=True,
        mistakes=mistakes,
        precisions=tuple(name for name in HINTED_PRECISIONS if name in (code.precisions or HINTED_PRECISIONS)),
    )
    problem = Problem(
        **vars(outline),
        inputs=inputs,
        reference=reference,
        differentiation=Differentiation(as_written=call, undefined=undefined),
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
        if name in outline.layout.inputs and spec.dtype not in FORMATS:
            raise MalformedCase(f"undefined masks {name}, but only an input of floats can be poisoned")
    return {name: mask for name, mask in returned.items() if mask.any()}


def _completed(outline: Outline, callee: Callee, observed: Observed) -> Outline:
    shape, formulas = outline.shape, outline.shape.op.formulas
    layout = replace(outline.layout, outputs=observed.outputs, updates=observed.updates)
    offered = {*layout.inputs, *formulas.inputs, *outline.calling.arguments}
    defaults = {name: value for name, value in callee.defaults.items() if name not in offered and _is_plain(value)}
    defaults |= {name: value for name, value in named_values(outline).items() if name in callee.names - offered}
    calling = replace(
        outline.calling,
        order=tuple(name for name in callee.defaults if name in offered or name in defaults),
        defaults={**outline.calling.defaults, **defaults},
        aliases=observed.aliases,
        reference_clobbers=observed.clobbers,
    )
    flops = outline.cost.flops if formulas.flops else observed.flops
    cost = Cost(flops, formulas.traffic(shape, layout), replayed_elements=total_elements(layout.tensors))
    return Outline(shape=shape, layout=layout, cost=cost, calling=calling)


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
