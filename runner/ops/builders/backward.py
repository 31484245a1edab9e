"""Wraps a forward problem: upstream gradients become further inputs, and the inputs' gradients further results."""

from collections.abc import Callable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pkgutil import resolve_name

import torch

from runner.core.errors import ReferenceFault
from runner.numerics.answer import Answer
from runner.numerics.blockwise.derived_answers import DerivedAnswers
from runner.numerics.derived import Recorded
from runner.numerics.derived.wide_tensor import eager, is_continuous
from runner.numerics.derived_answer import DerivedAnswer
from runner.numerics.formats import FORMATS, ITEM_BYTES, Arithmetic
from runner.ops.builders.function import with_replays
from runner.ops.builders.observation import observe
from runner.ops.builders.run_count import RunCount
from runner.ops.builders.upstream import fill_upstream, is_for_upstream, upstream_probes
from runner.ops.draw import RANDOM, Draw, Probe, Tensors
from runner.ops.files.hints import Negation
from runner.ops.problem import BuildContext, Mistake, Problem
from runner.opspec.smaller import half_within
from runner.opspec.tensors import Layout, Specs, total_elements
from runner.standalone.autograd import Pullback, torch_vjp
from runner.standalone.backward_call import NoBackward

Call = Callable[[Tensors], Tensors]
# A weight's gradient is summed in blocks of so many rows.
ROW_BLOCKS = (1, 4, 8, 16, 32, 64, 128, 256, 512, 1024)
# Each mistake costs a derived budget.
MOST_ELEMENTS_FOR_MISTAKES = 2**19


def backward(forward: Problem, context: BuildContext) -> Problem:
    gradients = {name: f"grad_{name}" for name in _with_gradient(forward, forward.layout.inputs)}
    differentiable, flops, count = _observed(forward, list(gradients), context)
    upstream = {name: f"upstream_{name}" for name in differentiable}
    _check_names(forward, gradients, upstream)
    # In a huge shape, a gradient is as large as its tensor, and has the same live part.
    enlarged, windows, followers = forward.layout.enlarged, forward.layout.windows, gradients | upstream
    layout = replace(
        forward.layout,
        enlarged=enlarged | {own: enlarged[name] for name, own in followers.items() if name in enlarged},
        windows={**windows, **{own: windows[name] for name, own in followers.items() if name in windows}},
        inputs=forward.layout.inputs | {own: forward.layout.results[name] for name, own in upstream.items()},
        outputs=forward.layout.outputs | {own: forward.layout.inputs[name] for name, own in gradients.items()},
    )
    passes, is_by_hand = (
        _BothPasses(forward, gradients, upstream, layout, context),
        bool(forward.differentiation.by_hand),
    )
    cost = replace(
        forward.cost,
        backward_flops=flops,
        # It reads the inputs, and upstream gradients as large as the results, and writes the gradients.
        backward_bytes=forward.cost.bytes_moved + sum(layout.outputs[own].nbytes for own in gradients.values()),
        replayed_elements=0 if is_by_hand else max(forward.cost.replayed_elements, total_elements(layout.tensors)),
    )
    if answers := forward.differentiation.answers:
        cost = replace(with_replays(cost, layout, count, answers.cut), replayed_elements=cost.replayed_elements)
    inputs = replace(
        forward.inputs,
        fill=passes.fill,
        probes=passes.probes,
        padding=lambda tensors: forward.inputs.padding(passes.forward_inputs(tensors)),
        negation=passes.negation(),
        fit_to_answer=passes.zero_undefined_upstream,
    )
    reference = replace(
        forward.reference,
        answer=passes.answer,
        values=lambda tensors, *how: forward.reference.values(passes.forward_inputs(tensors), *how),
        stores=lambda tensors: forward.reference.stores(passes.forward_inputs(tensors)),
        has_fixed_budgets=is_by_hand,
        runs_on_any_device=forward.reference.runs_on_any_device and bool(is_by_hand or answers),
        mistakes=passes.mistakes,
    )
    calling = replace(forward.calling, gradients=gradients, upstream=upstream)
    return replace(
        forward, layout=layout, cost=cost, calling=calling, inputs=inputs, reference=reference, half=passes.half
    )


@dataclass(frozen=True)
class _BothPasses:
    forward: Problem
    gradients: Mapping[str, str]  # for each input that gets one, its name
    upstream: Mapping[str, str]  # for each result that takes one, its name
    layout: Layout
    context: BuildContext

    def forward_inputs(self, tensors: Tensors) -> Tensors:
        return {name: tensor for name, tensor in tensors.items() if name not in self.upstream.values()}

    def _upstream_of_results(self, tensors: Tensors) -> Tensors:
        return {name: tensors[own] for name, own in self.upstream.items()}

    def probes(self, arithmetic: Arithmetic, blended: bool) -> list[Probe]:
        return upstream_probes(list(self.upstream), blended) + self.forward.inputs.probes(arithmetic, blended)

    def fill(self, tensors: Tensors, draw: Draw) -> None:
        own = copy(draw)
        own.probe = RANDOM if is_for_upstream(draw.probe) else draw.probe
        self.forward.inputs.fill(self.forward_inputs(tensors), own)
        fill_upstream(upstream := self._upstream_of_results(tensors), draw)
        answers = self.forward.differentiation.answers
        for name, mask in answers.undefined(self.forward_inputs(tensors)).items() if answers else ():
            if name in upstream:
                upstream[name][mask] = 0

    def negation(self) -> Negation | None:
        """Has each upstream gradient follow its result, so that the gradients of the negated inputs change sign."""
        if not (forward := self.forward.inputs.negation):
            return None
        following = [own for name, own in self.upstream.items() if forward.signs[name] < 0]
        signs = {own: -1 if name in forward.inputs else 1 for name, own in self.gradients.items()}
        return Negation((*forward.inputs, *following), {**forward.signs, **signs})

    def zero_undefined_upstream(self, tensors: Tensors, answer: Answer) -> None:
        """Lets nothing flow back where a kernel may give any value. So every gradient has one right value."""
        if self.forward.reference.has_fixed_budgets:
            for name, own in self.upstream.items():
                tensors[own].masked_fill_(~answer.expected[name].informative(), 0)

    def answer(self, tensors: Tensors, arithmetic: Arithmetic, device: str) -> Answer:
        how, inputs = self.forward.differentiation, self.forward_inputs(tensors)
        if how.answers:
            return self._answers(tensors, arithmetic, device)
        forward = self.forward.reference.answer(inputs, arithmetic, device)
        self.zero_undefined_upstream(tensors, forward)
        if how.by_hand:
            found = how.by_hand(inputs, forward.expected, self._upstream_of_results(tensors), arithmetic, device)
            return Answer(forward.expected | {own: found[name] for name, own in self.gradients.items()})

        def values(given: Tensors) -> Tensors:
            found = self.forward.reference.values(given, arithmetic, "cpu")
            return {name: found[name].to(tensors[own].dtype) for name, own in self.upstream.items()}

        def gradients(given: Tensors) -> Tensors:
            found = self._with_gradients(values, given)
            return {own: found[own] for own in self.gradients.values()}

        strict = replace(arithmetic, declared=(*arithmetic.declared, "as_written"))
        own = strict if how.rounds_as_kernels_may else arithmetic
        return DerivedAnswer(Recorded(gradients), tensors, own, self.gradients, fixed=forward.expected)

    @cached_property
    def _answers(self) -> DerivedAnswers:
        assert self.forward.differentiation.answers is not None
        return replace(
            self.forward.differentiation.answers,
            with_backward=lambda call: partial(self._with_gradients, call),
            gradients=self.gradients,
            upstream=self.upstream,
        )

    def _with_gradients(self, call: Call, tensors: Tensors) -> Tensors:
        results, pullback = _reference_vjp(call, self.forward_inputs(tensors), list(self.gradients))
        found = pullback(self._upstream_of_results(tensors), False)
        return results | {
            self.gradients[name]: torch.zeros_like(tensors[name]) if each is None else each
            for name, each in found.items()
        }

    def mistakes(self, tensors: Tensors, result: str) -> Iterator[Mistake]:
        if result not in self.gradients.values():
            yield from self.forward.reference.mistakes(self.forward_inputs(tensors), result)
        elif sum(tensor.numel() for tensor in tensors.values()) <= MOST_ELEMENTS_FOR_MISTAKES:
            own = next(iter(self.upstream.values()))
            partial_sums = self.forward.differentiation.partial_sums or self._first_rows
            for words, kept in partial_sums(tensors[own].shape, result):
                yield Mistake(f"a sum over only {words}", self.answer, tensors | {own: tensors[own] * kept})

    def _first_rows(self, dims: torch.Size, result: str) -> Iterator[tuple[str, torch.Tensor]]:
        count = dims[:-1].numel()
        if self.layout.outputs[result].dims[: len(dims) - 1] == dims[:-1]:  # it is no sum over the rows
            return
        whole_blocks = [count - count % size for size in ROW_BLOCKS]
        for rows in dict.fromkeys(rows for rows in (*ROW_BLOCKS, *whole_blocks, count - 1) if 0 < rows < count):
            yield f"the first {rows} of the {count} rows", (torch.arange(count) < rows).view(*dims[:-1], 1)

    def half(self) -> tuple[Problem, bool] | None:
        """Builds it anew, as its upstream gradients need the true sizes of its results.

        It is never the front of this one, as a gradient may sum over all rows.
        """
        if self.layout.is_zero_filled or not (half := half_within(self.forward.shape)):
            return None
        # The job's own tensors are allocated by now, and nothing here is larger than what has already run.
        context, whole = replace(self.context, counts_costs=False, reserve=lambda outline: None), self.layout.tensors
        try:
            problem = backward(resolve_name(half.shape.op.code.builder)(half.shape, context), context)
        except (ReferenceFault, NotImplementedError):  # it need not be defined at other sizes
            return None
        own = problem.layout.tensors
        fits = own.keys() == whole.keys() and all(spec.nbytes <= whole[name].nbytes for name, spec in own.items())
        return (problem, False) if fits else None


def _with_gradient(forward: Problem, specs: Specs) -> list[str]:
    """Lists the tensors that take part. Floats of 8 bits do not: rounding to them is part of the op."""
    shape = forward.shape
    operands = {**shape.op.formulas.inputs, **shape.op.formulas.outputs}
    floats = [name for name, spec in specs.items() if spec.dtype in FORMATS and ITEM_BYTES[spec.dtype] > 1]
    floats = [name for name in floats if name not in forward.calling.frozen]
    return [name for name in floats if name not in operands or operands[name].grad(shape)]


def _observed(forward: Problem, inputs: list[str], context: BuildContext) -> tuple[list[str], int, RunCount]:
    """Finds the results that have a gradient, the FLOPs of the backward pass, and what both passes take."""
    formulas, as_written = forward.shape.op.formulas, forward.as_written
    declared_flops = int(formulas.backward_flops(forward.shape)) if formulas.backward_flops else 2 * forward.cost.flops
    if as_written is None:
        return _with_gradient(forward, forward.layout.results), declared_flops, RunCount()

    def run(tensors: Tensors) -> tuple[list[str], int, RunCount]:
        with eager(), RunCount(tensors.values()) as count:
            results, pullback = _reference_vjp(as_written, tensors, inputs)
            tracked = {name: each for name, each in results.items() if each.requires_grad and is_continuous(each.dtype)}
            forward_flops = count.flops
            if context.counts_costs:
                pullback({name: torch.zeros_like(each) for name, each in tracked.items()}, False)
        return list(tracked), declared_flops if formulas.flops else count.flops - forward_flops, count

    return observe(forward, forward.inputs.fill, run, context)


def _check_names(forward: Problem, gradients: Mapping[str, str], upstream: Mapping[str, str]) -> None:
    if not gradients:
        raise NoBackward("the case has no backward pass: no input is a float of 16 bits or more without `grad: false`")
    if not upstream:
        raise NoBackward("the case has no backward pass: none of its results has a gradient")
    if taken := sorted({*gradients.values(), *upstream.values()} & forward.layout.tensors.keys()):
        raise ReferenceFault(f"grad=true needs the name {taken[0]} for a gradient, but a tensor of the case has it")


def _reference_vjp(call: Call, tensors: Tensors, names: list[str]) -> tuple[Tensors, Pullback]:
    """Copies what autograd saves, as a reference may go on to change it in place."""
    with torch.autograd.graph.saved_tensors_hooks(lambda saved: saved.detach().clone(), lambda saved: saved):
        return torch_vjp(call, tensors, names)
