"""The master copy of the inputs, and the results that they should give."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from runner.core.crash_context import CrashContext
from runner.harness.answer_cache import shared
from runner.harness.blame import blaming_the_reference
from runner.harness.checking_devices import ON_HOST, CheckingDevices
from runner.harness.input_memory import InputMemory
from runner.harness.input_set import InputSet
from runner.harness.terms import Terms
from runner.harness.unread_inputs import overwritten_unread
from runner.harness.vetting import Vetting
from runner.numerics.answer import Answer
from runner.numerics.bits import bits
from runner.numerics.judge import Verdict
from runner.ops.draw import Draw, Tensors
from runner.ops.problem import AnswerFor, Problem, Store

# Its product with any ordinary value is still finite in float32.
HUGE_PADDING = 1e18
HUGE_INDEX, INDEX_DTYPES = 2**30, (torch.int32, torch.int64)


class MasterInputs:
    """Holds the values of one input set at a time. The kernel never sees these tensors, unless their memory is lent."""

    current: InputSet

    def __init__(
        self,
        problem: Problem,
        terms: Terms,
        context: CrashContext,
        devices: CheckingDevices = ON_HOST,
        shared_answers: Path | None = None,
    ) -> None:
        """`shared_answers` is a folder that it shares with other jobs of this shape and seed."""
        self.problem, self.terms, self.context = problem, terms, context
        self.device = devices.inputs if problem.reference.runs_on_any_device else "cpu"
        self.memory = InputMemory(problem.layout, self.device, devices.copy or self.device)
        self.vetting = Vetting()
        self.version = 0  # changes whenever the values do
        self._reference_device = devices.reference
        self._shared_answers = shared_answers if self.device == "cpu" else None
        self._padding: dict[str, tuple[Tensor, ...]] = {}  # the indices of each input's undefined slots
        self._padded_for: str | None = None
        self._is_borrowed = False

    @property
    def tensors(self) -> Tensors:
        return self.memory.tensors(self.current.problem.layout)

    def load(self, inputs: InputSet) -> None:
        """Draws the inputs, and makes sure that they have their answer."""
        self.draw(inputs)
        if inputs.answer is None:
            answer = self._answer_to(inputs)
            self.vetting.vet(inputs, answer)
            inputs.answer = answer
        inputs.problem.inputs.fit_to_answer(self.tensors, inputs.answer)

    def draw(self, inputs: InputSet) -> None:
        self._drawn, rules, limit = inputs, inputs.problem.inputs, inputs.limit or math.inf
        self.view_as(inputs)
        self.memory.outdate_copy()
        terms, number = self.terms, 0 if inputs.probe.is_at_edges else inputs.number
        draw = Draw(
            inputs.probe, inputs.arithmetic, terms.seed, number, terms.waived, limit, self.device, inputs.redraw
        )
        with self.running_the_op("while drawing the inputs"):
            rules.fill(self.tensors, draw)
            if inputs.limit:
                for tensor in self.tensors.values():
                    _scale_down(tensor, limit)
            inputs.row_lengths = rules.row_lengths(self.tensors)
            masks = rules.padding(self.tensors)
        self._padding = {name: mask.nonzero(as_tuple=True) for name, mask in masks.items() if mask.any()}
        self.pad(None)
        for name in inputs.broadcast:
            bits(self.tensors[name])[1:] = bits(self.tensors[name])[:1]
        if inputs.negated:
            self._negate_tensors()

    def view_as(self, inputs: InputSet) -> None:
        """Takes the front of each tensor, as it is, for that of the input set."""
        self.current, self.version = inputs, self.version + 1

    def negate(self) -> None:
        """Negates the inputs and their answer, for a problem that declares a negation."""
        negation = self.current.problem.inputs.negation
        assert negation is not None
        self.version += 1
        self.current.negated = not self.current.negated
        self._negate_tensors()
        for name, expected in self.current.expected.items():
            if negation.signs[name] < 0:
                expected.value.neg_()

    @property
    def padded(self) -> bool:
        return bool(self._padding)

    @property
    def has_poisoned_indices(self) -> bool:
        return bool(self._padded_for) and any(self.tensors[name].dtype in INDEX_DTYPES for name in self._padding)

    def can_be_broadcast(self) -> list[str]:
        """Lists the float inputs whose rows could all be one row."""
        calling = self.problem.calling
        others = {*self._padding, *self.problem.layout.windows, *calling.weights, *calling.upstream.values()}
        rows = [name for name, tensor in self.tensors.items() if tensor.dim() > 1 and len(tensor) > 1]
        return [name for name in rows if self.tensors[name].is_floating_point() and name not in others]

    def pad(self, check: str | None) -> None:
        """Puts what the check calls for, or else zeros, in the slots that hold nothing."""
        self._padded_for, problem = check, self.current.problem
        for name, tensor in self.memory.current_copies(problem.layout, self._padding):
            if not tensor.is_floating_point():
                poison = problem.inputs.packed_padding or _integer_poison(tensor)
                tensor[self._padding[name]] = poison[check] if check else 0
                continue
            huge = min(torch.finfo(tensor.dtype).max, HUGE_PADDING)
            value = {None: 0.0, "nan_padding": math.nan, "huge_padding": huge}[check]
            bits(tensor)[self._padding[name]] = int(bits(torch.tensor([value]).to(tensor.dtype)))

    def put_seed(self, name: str, seed: int) -> None:
        """Stores it, if the seed is a tensor. One that has a seed for each row gets different ones."""
        for _, tensor in self.memory.current_copies(self.current.problem.layout, self.tensors.keys() & {name}):
            seeds = (seed * tensor.numel() + torch.arange(tensor.numel())) % (2**31 - 1)
            tensor.copy_(seeds.view(tensor.shape))

    def for_kernel(self, name: str) -> Tensor:
        """Gives an input's live part as the kernel must see it."""
        layout = self.current.problem.layout
        tensor, shift = self.memory.copy_for_kernel(layout)[name], layout.index_shifts.get(name)
        return tensor.where(tensor < 0, tensor + shift) if shift else tensor  # a negative index points nowhere

    def overwritten(self) -> list[str]:
        """Lists the lent inputs that the last call has changed, and draws their values again in our own memory."""
        if names := self.memory.changed_since_digests():
            current, version, padded_for = self.current, self.version, self._padded_for
            self.memory.take_back()
            self.draw(self._drawn)
            self.view_as(current)
            self.pad(padded_for)
            self.version = version
        return names

    @property
    def answer(self) -> Answer:
        assert self.current.answer is not None
        return self.current.answer

    def judge(self, results: Tensors) -> Verdict:
        return self.answer.judge(results)

    def examine_reference(self) -> None:
        """Runs the reference as it is written.

        Raises NothingToJudge if it fails on a probe, but not on plain inputs.
        """
        inputs, plain = self.current, self.vetting.unexamined_plain
        if not inputs.is_examined:
            faults = self.answer.own_faults(checks_repeat=inputs is plain)
            if faults and plain and inputs is not plain:
                version, padded_for = self.version, self._padded_for
                self.load(plain)
                self.examine_reference()
                self.load(inputs)
                self.pad(padded_for)
                self.version = version
            self.vetting.note_faults(inputs, faults)

    def answer_of(self, answer_for: AnswerFor, tensors: Tensors | None = None) -> Answer:
        """Runs a reference on these tensors, or else on the current ones."""
        with self.running_the_op("while computing the reference"):
            answer = answer_for(tensors or self.tensors, self.current.arithmetic, self._reference_device)
        answer.widen_to(self.current.arithmetic.rtol_for)
        answer.connect(partial(self._borrowed, tensors), None, self._note_progress)
        return answer

    def stores(self) -> dict[str, Store]:
        with self.on_device():
            return self.current.problem.reference.stores(self.tensors)

    def unread(self) -> Tensors:
        """Gives a mask of what the op overwrites without reading, for each updated input of a plain draw."""
        inputs, problem = self.current, self.current.problem
        if inputs.probe.check != "random" or not problem.layout.updates:
            return {}
        if inputs.unread is None:
            inputs.unread = {}
            for name, (slots, _) in self.stores().items():
                rows = torch.zeros(self.tensors[name].shape[: len(slots)], dtype=torch.bool, device=self.device)
                inputs.unread[name] = rows.index_put_(slots, rows.new_ones(()))

            def results_on(tensors: Tensors) -> Tensors:
                return problem.reference.values(tensors, inputs.arithmetic, self._reference_device)

            with self.running_the_op("while running the reference"):
                inputs.unread |= overwritten_unread(
                    results_on, self.tensors, problem.layout.updated.keys() - inputs.unread
                )
        return inputs.unread

    def on_device(self) -> AbstractContextManager[object]:
        """Has the op's own code make its new tensors where the inputs are."""
        return nullcontext() if self.device == "cpu" else torch.device(self.device)

    @contextmanager
    def running_the_op(self, doing: str) -> Iterator[None]:
        with blaming_the_reference(self.context, doing), self.on_device():
            yield

    def _answer_to(self, inputs: InputSet) -> Answer:
        reference, folder = inputs.problem.reference, self._shared_answers
        if not folder:
            return self.answer_of(reference.answer)
        key = inputs.key(), self.terms.seed, sorted(self.terms.waived)
        if reference.has_fixed_budgets:
            return Answer(shared(folder, key, lambda: self.answer_of(reference.answer).expected))
        answer = self.answer_of(reference.answer)
        answer.connect(self._borrowed, lambda part, compute: shared(folder, (key, part), compute), self._note_progress)
        return answer

    def _note_progress(self, words: str) -> None:
        self.context.note(progress=words, checking=True)  # each block is a step of its own, for the deadline

    @contextmanager
    def _borrowed(self, tensors: Tensors | None = None) -> Iterator[Tensors]:
        with nullcontext() if self._is_borrowed else self.running_the_op("while computing the reference"):
            was_borrowed, self._is_borrowed, poison = self._is_borrowed, True, self._padded_for
            try:
                if poison:  # a reference may well read what is unused, and then mask it
                    self.pad(None)
                yield tensors or self.tensors
            finally:
                self._is_borrowed = was_borrowed
                if poison:
                    self.pad(poison)

    def _negate_tensors(self) -> None:
        problem = self.current.problem
        assert problem.inputs.negation is not None
        packed, negated = problem.inputs.sign_bits(), self.tensors.keys() & problem.inputs.negation.inputs
        for name, tensor in self.memory.current_copies(problem.layout, negated):
            words = bits(tensor)
            words.bitwise_xor_(bits(packed[name]).to(words.device) if name in packed else torch.iinfo(words.dtype).min)


def _integer_poison(tensor: Tensor) -> dict[str, int]:
    """Chooses a value for each kind of padding, neither of which points at anything as an index."""
    if tensor.dtype == torch.bool:
        return {"nan_padding": True, "huge_padding": True}
    limits = torch.iinfo(tensor.dtype)
    return {"nan_padding": -1 if limits.min else limits.max, "huge_padding": min(limits.max, HUGE_INDEX)}


def _scale_down(tensor: Tensor, limit: float) -> None:
    """Brings the largest value just under the limit, where rounding cannot carry it over."""
    if tensor.is_floating_point() and tensor.element_size() > 1 and tensor.numel():
        largest = max(abs(float(end)) for end in tensor.aminmax())
        if limit < largest < math.inf:
            tensor.mul_(0.99 * limit / largest)
