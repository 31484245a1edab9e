"""Makes further inputs of the parameters and buffers of a reference that is a module."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from runner.ops.builders.function import Observed, PlainFunction, named_values
from runner.ops.draw import RANDOM, Draw, Tensors, spec_of
from runner.ops.general_probes import FREE, Bounds
from runner.ops.problem import BuildContext, Problem
from runner.opspec.outline import OWN_PREFIX, Outline
from runner.opspec.shape import Shape
from runner.standalone.weights import module_of, weights_of

# Each weight changes by about this share of itself, and at most by twice that. So it keeps its sign and its size,
# on which a deep network depends.
SPREAD = 0.25
MOST_NAMED = 3
STEADY_DRAW = 2**20  # a number that no draw of the other inputs has


def with_module_weights(
    function: PlainFunction,
    shape: Shape,
    context: BuildContext,
    fixed_values: Collection[str] = (),
    starts_as_given: bool = False,
    leaves_out: Callable[[nn.Module], Collection[str]] = lambda module: (),
) -> PlainFunction:
    """Gives any other reference back as it is.

    The inputs in `fixed_values` keep the module's own values, and with `starts_as_given` all do in the first draw.
    `leaves_out` names the weights that are no inputs for any kernel.
    """

    def module_at(shape: Shape, without_data: bool = False) -> nn.Module:
        return module_of(function.callee.original, named_values(function.outline(shape)), without_data)

    if (module := module_at(shape, without_data=True)) is None:
        return function
    others, parameters = leaves_out(module), dict(module.named_parameters())
    taken = function.callee.names
    names = {(OWN_PREFIX if own in taken else "") + own: own for own in weights_of(module) if own not in others}
    fixed = {name: names.pop(name) for name in context.fixed_weights}
    trained = [name for name, own in (names | fixed).items() if own in parameters and parameters[own].requires_grad]

    def outline(shape: Shape) -> Outline:
        found, weights = function.outline(shape), weights_of(module_at(shape, without_data=True))
        specs = {name: spec_of(weights[own]) for name, own in names.items()}
        calling = replace(
            found.calling,
            weights=tuple(names),
            frozen=tuple(name for name in names if name not in trained),
            has_steady_weights=context.has_steady_weights,
            module=partial(module_at, shape),
        )
        return replace(found, layout=replace(found.layout, inputs=found.layout.inputs | specs), calling=calling)

    def draw(shape: Shape, tensors: Tensors, draw: Draw) -> dict[str, Bounds]:
        bounds = function.draw(shape, {name: each for name, each in tensors.items() if name not in names}, draw)
        first = weights_of(module_at(shape)) if not all(tensors[name].is_meta for name in names) else {}
        is_as_given = starts_as_given and not (draw.number or draw.redraw)
        if context.has_steady_weights:
            draw = Draw(RANDOM, draw.arithmetic, context.seed, STEADY_DRAW, device=draw.device)
        for name, own in names.items() if first else ():
            may_vary = name not in fixed_values and _may_vary(first[own])
            if may_vary and not is_as_given:
                _vary(tensors[name], first[own].detach(), draw)
            else:
                tensors[name].copy_(first[own].detach())
            # A buffer is a statistic or a table, whose range no probe could know.
            bounds |= {name: FREE} if may_vary and own in parameters and not context.has_steady_weights else {}
        return bounds

    def finish(problem: Problem, observed: Observed) -> Problem:
        problem = function.finish(problem, observed)
        if not fixed:
            return problem
        first, warnings = weights_of(module_at(problem.shape)), problem.warnings
        why = "the kernel has no weight that matches, or holds further tensors that are made from it"
        kept = f"These weights keep their first values, as {why}: {some_names(fixed)}."
        unchecked = [name for name in fixed if context.grad and name in trained]
        doubt = doubt_about({name: first[own] for name, own in fixed.items()}, unchecked)
        return replace(problem, warnings=lambda named: [*warnings(named), kept], doubt=doubt)

    callee = function.callee.with_weights(function.callee.original, names)
    return replace(function, callee=callee, outline=outline, draw=draw, finish=finish)


def doubt_about(unmatched: Tensors, with_gradient: Collection[str]) -> str | None:
    """Says why a pass would show nothing about weights that are no inputs."""
    remedy = "give each one name and shape on both sides, or give the kernel as a function that names them"
    if neutral := [name for name, weight in unmatched.items() if _is_neutral(weight)]:
        return f"Forgetting {some_names(neutral)} would pass, as they stay all 0 or 1: {remedy}."
    return f"The gradients of {some_names(with_gradient)} are not checked: {remedy}." if with_gradient else None


def some_names(names: Iterable[str]) -> str:
    listed = list(names)
    return ", ".join(listed[:MOST_NAMED]) + (" and more" if len(listed) > MOST_NAMED else "")


def _is_neutral(weight: Tensor) -> bool:
    return weight.is_floating_point() and _ends(weight) in ((0, 0), (1, 1))


def _may_vary(weight: Tensor) -> bool:
    """A mask may not, as a kernel may well have its pattern built in."""
    if not weight.is_floating_point() or isinstance(weight, nn.Parameter):
        return weight.is_floating_point()
    values = weight.float()
    return len(set(_ends(values))) == 1 or not ((values == 0) | (values == 1) | (values.abs() >= 1e4)).all()


def _ends(weight: Tensor) -> tuple[float, ...]:
    return tuple(map(float, (weight.detach() if weight.element_size() > 1 else weight.detach().float()).aminmax()))


def _vary(tensor: Tensor, first: Tensor, draw: Draw) -> None:
    wide = tensor if tensor.element_size() > 1 else torch.empty_like(tensor, dtype=torch.float32)
    is_zero = not first.flatten()[0].float() and _ends(first) == (0, 0)
    draw.fill_normal(wide, lambda noise: (noise * SPREAD).clamp(-2 * SPREAD, 2 * SPREAD) + (not is_zero))
    if not is_zero:
        wide.mul_(first.to(wide))
    if wide is not tensor:
        tensor.copy_(wide.clamp_(-torch.finfo(tensor.dtype).max, torch.finfo(tensor.dtype).max))
