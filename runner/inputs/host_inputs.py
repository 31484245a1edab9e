"""The master copy of the inputs, and the results that they should give."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from runner.core.backward_call import NoBackward
from runner.core.crash_context import CrashContext
from runner.core.errors import ReferenceFault, Unavailable, describe, is_out_of_memory
from runner.core.job import Job
from runner.core.openmp_waiting import WAITING
from runner.inputs.checking_devices import ON_HOST, CheckingDevices
from runner.inputs.definition import DerivedResults, definition_of
from runner.inputs.draw import Draw, Probe, Store, Tensors, bits, torch_dtype
from runner.inputs.gradients import backward_definition, zero_undefined_upstream
from runner.inputs.host_memory import raw_memory
from runner.inputs.lent_memory import digest_of
from runner.inputs.plain_reference import spec_of
from runner.inputs.reference_cache import shared
from runner.inputs.unread_inputs import overwritten_unread
from runner.numerics.budget import Expected
from runner.numerics.derived import RandomReference
from runner.numerics.derived.blocks import run_as_written
from runner.numerics.formats import Arithmetic
from runner.numerics.judge import OverallFault, Verdict, judge, overall_fault
from runner.numerics.sampled import Sampled
from runner.opspec.shape import Shape, TensorSpec

# In a packed cache, the byte that makes a bfloat16 zero, NaN or 1e18.
PACKED_PADDING = {None: 0x00, "nan_padding": 0xFF, "huge_padding": 0x5D}


class NothingToJudge(ReferenceFault):
    """On these inputs, any value would pass for one of the results."""


@dataclass(eq=False)
class InputSet:
    """One seeded set of inputs. Its expected results are kept, so that it is cheap to load again."""

    shape: Shape
    probe: Probe
    number: int
    arithmetic: Arithmetic
    negated: bool = False
    limit: float | None = None  # on the size of inputs and logits
    redraw: int = 0  # gives other values, and leaves the same what the op varies between draws
    row_lengths: tuple[int, ...] | None = field(default=None, repr=False)
    expected: dict[str, Expected] = field(default_factory=dict, repr=False)
    is_checked_overall: bool = field(default=False, repr=False)
    observed_results: dict[str, TensorSpec] = field(default_factory=dict, repr=False)  # they may depend on the values
    unread: Tensors | None = field(default=None, repr=False)  # as HostInputs.unread gives it, once that is known

    def recipe(self) -> dict[str, Any]:
        """Plain data from which the same values can be drawn again."""
        return {"probe": vars(self.probe), "number": self.number, "negated": self.negated}

    def result_specs(self) -> dict[str, TensorSpec]:
        return self.shape.outputs() | self.shape.updated() | self.observed_results

    def presented_results(self) -> dict[str, TensorSpec]:
        """As the kernel sees them."""
        larger = self.shape.presented_outputs() | self.shape.presented() if self.shape.windows() else {}
        return {name: larger.get(name, spec) for name, spec in self.result_specs().items()}

    def front(self, shape: Shape) -> "InputSet":
        """The first sequences or rows, with their part of the expected results."""
        specs = shape.outputs() | shape.updated()
        expected = {name: whole[: specs[name].dims[0]] for name, whole in self.expected.items()}
        return replace(self, shape=shape, expected=expected, unread={})


class HostInputs:
    """Holds one input set at a time. The kernel never sees these tensors, unless their memory is `lent`."""

    def __init__(
        self, job: Job, context: CrashContext, devices: CheckingDevices = ON_HOST, references: Path | None = None
    ) -> None:
        """`references` is a folder that it shares with other jobs of this shape and seed."""
        self.job, self.reference_device, self.context, self._references = job, devices.reference, context, references
        with blaming_the_reference(self.context, "while loading the reference"):
            forward = definition_of(job.shape.forward_shape.spec)
            self.definition = backward_definition(forward, job.shape) if job.shape.gradients else forward
        self.device = devices.inputs if self.definition.takes_any_device else "cpu"
        self._copy_device = devices.copy or self.device
        self._memory = {
            device: {name: raw_memory(spec.nbytes, device) for name, spec in job.shape.inputs().items()}
            for device in {self.device, self._copy_device}
        }
        self._views: dict[tuple[Shape, str], Tensors] = {}
        self._current_on = {self.device}  # the devices whose copy has the current values
        self._usually_undefined: set[tuple[str, str]] = set()  # results that hold NaN or infinity on plain inputs
        self.inexact: set[str] = set()  # results in which the reference fails its own budget on plain inputs
        self._refined: tuple[int, Tensors] = -1, {}  # the version and the results that the budgets were refined for
        self.version = 0  # changes whenever the values do
        self.lent: Tensors = {}  # the bytes of those inputs that lie in the kernel's own buffers
        self._digests: dict[str, list[bytes]] = {}
        self._padded_for: str | None = None

    def use_memory(self, name: str, memory: Tensor) -> None:
        """Before the first draw."""
        self.lent[name] = self._memory["cpu"][name] = memory

    def lend(self) -> None:
        """Before a call."""
        self._digests = {name: digest_of(memory) for name, memory in self.lent.items()}

    def overwritten(self) -> list[str]:
        """After a call: the lent inputs that have changed. Their values are then drawn again, in our own memory."""
        names = [name for name, memory in self.lent.items() if digest_of(memory) != self._digests[name]]
        if names:
            current, version, padded_for = self.current, self.version, self._padded_for
            self.take_back()
            self.draw(self._drawn)
            self.view_as(current)
            self.pad(padded_for)
            self.version = version
        return names

    def take_back(self) -> None:
        for name, memory in self.lent.items():
            self._memory["cpu"][name] = raw_memory(len(memory), "cpu")
            self._memory["cpu"][name][: len(memory)] = memory
        self.lent, self._views = {}, {}
        self.tensors = self._tensors_on(self.device)

    def draw(self, inputs: InputSet) -> None:
        self._drawn = inputs
        self.view_as(inputs)
        self._current_on = {self.device}
        # A hunt's shape says all that there is to say of its lengths, so that it can be shrunk.
        waived = frozenset([*self.job.skip_checks, *(["lengths"] if self.job.is_trial else [])])
        seed, limit = self.job.seed + 7919 * inputs.redraw, inputs.limit or math.inf
        draw = Draw(inputs.probe, inputs.arithmetic, seed, inputs.number, waived, limit, self.device)
        with blaming_the_reference(self.context, "while drawing the inputs"), self.on_device():
            self.definition.fill(inputs.shape, self.tensors, draw)
            for tensor in self.tensors.values() if inputs.limit else ():
                _scale_down(tensor, limit)
            lengths = inputs.shape.row_lengths()
            inputs.row_lengths = tuple(self.tensors[lengths].tolist()) if isinstance(lengths, str) else lengths
            masks = self.definition.padding(inputs.shape, self.tensors)
        self._padding = {name: mask.nonzero(as_tuple=True) for name, mask in masks.items() if mask.any()}
        self.pad(None)
        if inputs.negated:
            self._negate_tensors()

    def load(self, inputs: InputSet) -> None:
        """Draw the inputs, and make sure that they have their expected results."""
        self.draw(inputs)
        if not inputs.expected:
            compute = partial(self.expected_on, inputs.shape, self.tensors)
            # A derived budget is refined for each kernel, so it is not shared.
            folder = (
                None
                if inputs.shape.spec.problem or self.definition.is_derived or self.device != "cpu"
                else self._references
            )
            expected = shared(folder, (inputs, self.job.seed, self.job.skip_checks), compute)
            self._refuse_empty_check(expected)
            if isinstance(expected, DerivedResults):
                self._check_reference(expected)
            inputs.expected = expected
        zero_undefined_upstream(inputs.shape, self.tensors, inputs.expected)

    def view_as(self, inputs: InputSet) -> None:
        """Take the front of each tensor, as it is, for that of the input set."""
        self.current, self.version = inputs, self.version + 1
        self.tensors = self._tensors_on(self.device)

    def on_device(self) -> AbstractContextManager[object]:
        """For the op's own code, whose new tensors must be where the inputs are."""
        return nullcontext() if self.device == "cpu" else torch.device(self.device)

    def negate(self) -> None:
        """Only for an op that declares a negation."""
        negation = self.current.shape.spec.negation
        assert negation is not None
        self.version += 1
        self.current.negated = not self.current.negated
        self._negate_tensors()
        for name, expected in self.current.expected.items():
            if negation.signs[name] < 0:
                expected.value.neg_()

    def judge(self, results: Tensors) -> Verdict:
        if isinstance(expected := self.current.expected, Sampled):
            expected.follow(results[expected.name])
        verdict = judge(results, self.current.expected)
        return judge(results, self.current.expected) if not verdict.right and self._refine(results) else verdict

    def overall_faults(self, results: Tensors) -> dict[str, OverallFault]:
        """Errors of whole results that are too small to show in any one element."""

        def faults() -> dict[str, OverallFault]:
            return {
                name: fault for name in results if (fault := overall_fault(results[name], self.current.expected[name]))
            }

        found = faults()
        return faults() if found and self._refine(results) else found

    def presented(self, name: str) -> Tensor:
        """The tensor's live part as the kernel sees it. It is on the kernel's device, if that has room for it."""
        tensors = self._tensors_on(self._copy_device)
        if self._copy_device not in self._current_on:
            self._current_on.add(self._copy_device)
            for own, tensor in self.tensors.items():
                bits(tensors[own]).copy_(bits(tensor))
        shift = self.current.shape.index_shifts().get(name)
        return tensors[name] + shift if shift else tensors[name]

    def values_if(self, shape: Shape, tensors: Tensors, results: Tensors | None = None) -> Tensors:
        """The right results of another shape or other inputs, with the indices in `results` where those are valid."""
        expected = self.expected_on(shape, tensors)
        sizes = {name: each.shape for name, each in (results or {}).items()}
        has_indices = any(each.dtype in (torch.int32, torch.int64) for each in (results or {}).values())
        if (
            has_indices
            and isinstance(expected, DerivedResults)
            and sizes == {name: each.value.shape for name, each in expected.items()}
        ):
            expected.update(expected.derived.reconsider(results or {}, tensors))
        return {name: each.value for name, each in expected.items()}

    def stores(self) -> dict[str, Store]:
        with self.on_device():
            return self.definition.stores(self.current.shape, self.tensors)

    def unread(self) -> Tensors:
        """For each updated input, a mask of what the op overwrites without reading. Only plain draws are asked."""
        inputs, shape = self.current, self.current.shape.forward_shape
        if inputs.probe.check != "random" or not shape.spec.updates:
            return {}
        if inputs.unread is None:
            inputs.unread = {}
            for name, (slots, _) in self.stores().items():
                rows = torch.zeros(self.tensors[name].shape[: len(slots)], dtype=torch.bool, device=self.device)
                inputs.unread[name] = rows.index_put_(slots, rows.new_ones(()))
            tensors = {name: self.tensors[name] for name in shape.inputs()}
            results_on: Callable[[Tensors], Tensors] = partial(self.values_if, shape)
            if self.definition.caller:
                results_on = partial(run_as_written, self.definition.caller(shape))
            with blaming_the_reference(self.context, "while running the reference"):
                inputs.unread |= overwritten_unread(results_on, tensors, shape.updated().keys() - inputs.unread.keys())
        return inputs.unread

    @property
    def padded(self) -> bool:
        return bool(self._padding)

    def pad(self, check: str | None) -> None:
        """Put what the check calls for, or else zeros, in the slots that hold nothing."""
        self._padded_for = check
        for name, tensor in self._copies_of(self._padding):
            slots = self._padding[name]
            if tensor.dtype == torch.uint8:
                tensor[slots] = PACKED_PADDING[check]
                continue
            # Small enough that its product with any query is finite in float32.
            huge = min(torch.finfo(tensor.dtype).max, 1e18)
            value = {None: 0.0, "nan_padding": math.nan, "huge_padding": huge}[check]
            bits(tensor)[slots] = int(bits(torch.tensor([value]).to(tensor.dtype)))

    def _tensors_on(self, device: str) -> Tensors:
        if (key := (self.current.shape, device)) not in self._views:
            self._views[key] = {
                name: self._memory[device][name].view(torch_dtype(spec))[: spec.numel].view(spec.dims)
                for name, spec in self.current.shape.inputs().items()
            }
        return self._views[key]

    def _copies_of(self, names: Iterable[str]) -> list[tuple[str, Tensor]]:
        """Each copy that has the current values. A small change is cheaper to make in both than to upload."""
        return [(name, self._tensors_on(device)[name]) for name in names for device in self._current_on]

    def expected_on(self, shape: Shape, tensors: Tensors) -> dict[str, Expected]:
        with blaming_the_reference(self.context, "while computing the reference"), self.on_device():
            return self.definition.expected(shape, tensors, self.current.arithmetic, self.reference_device)

    def _refine(self, results: Tensors) -> bool:
        """Whether the budgets could be refined."""
        expected, (version, earlier) = self.current.expected, self._refined
        if not isinstance(expected, DerivedResults):
            return False
        own = {name: each for name, each in results.items() if name in expected.derived.expected}
        is_same = (version, earlier.keys()) == (self.version, own.keys())
        if is_same and all(torch.equal(bits(own[name]), bits(earlier[name])) for name in own):
            return False
        with blaming_the_reference(self.context, "while computing the reference"):
            expected.update(expected.derived.reconsider(own, self.tensors))
        self._refined = self.version, own
        return True

    def _check_reference(self, expected: DerivedResults) -> None:
        """A probe says nothing about a kernel if the reference, run as it is written, fails on it."""
        inputs, as_written = self.current, expected.derived.as_written
        inputs.observed_results = {name: spec_of(result) for name, result in as_written.items()}
        expected.derived.release()
        if inputs.number == 0:
            with blaming_the_reference(self.context, "while computing the reference"):
                expected.derived.check_repeatable(as_written, self.tensors)
        undefined = {(name, kind) for name, result in as_written.items() for kind in _non_finite(result)}
        is_probe = inputs.probe.check != "random"
        if not is_probe:
            self._usually_undefined |= undefined
        for name, kind in sorted(undefined - self._usually_undefined):
            raise NothingToJudge(f"the reference itself gives {kind} for {name} {inputs.probe.note}")
        # If it is inexact on any inputs, that says nothing against one probe.
        own = {name: result for name, result in as_written.items() if name not in self.inexact}
        inputs.expected = expected
        try:
            wrong = {name for name, share in self.judge(own).shares.items() if share > 1}
            wrong |= set(self.overall_faults({name: own[name] for name in own.keys() - wrong}))
        finally:
            inputs.expected = {}
        if wrong and is_probe:
            raise NothingToJudge(f"the reference itself is less exact than its budget {inputs.probe.note}")
        self.inexact |= wrong

    def _refuse_empty_check(self, expected: dict[str, Expected]) -> None:
        shape = self.current.shape
        if shape.spec.hunt.empty and not shape.flops():  # the op has nothing to do at this shape
            return
        for name, each in expected.items():
            first = each.mapped(lambda tensor: tensor[(0,) * tensor.dim()]) if each.value.numel() else None
            if first and not first.informative() and not each.informative().any():  # one element mostly settles it
                raise NothingToJudge(
                    f"the reference gives only NaN or undefined values for {name} {self.current.probe.note}"
                )

    def _negate_tensors(self) -> None:
        shape = self.current.shape
        assert shape.spec.negation is not None
        packed = self.definition.sign_bits(shape)
        for name, tensor in self._copies_of(self.tensors.keys() & shape.spec.negation.inputs):
            words = bits(tensor)
            words.bitwise_xor_(bits(packed[name]).to(words.device) if name in packed else torch.iinfo(words.dtype).min)


@contextmanager
def blaming_the_reference(context: CrashContext, doing: str) -> Iterator[None]:
    context.note(doing=doing, check=None, in_reference=True, checking=True)
    WAITING.adapt()
    try:
        yield
    except RandomReference as error:
        raise ReferenceFault(f"the reference is random or keeps state: {error}") from error
    except (Exception, SystemExit) as error:
        if isinstance(error, ReferenceFault | NoBackward | Unavailable) or is_out_of_memory(error):
            raise
        raise ReferenceFault(f"its code raised {describe(error)}, {doing}") from error
    finally:
        context.note(in_reference=False)


def _non_finite(result: Tensor) -> list[str]:
    if not result.is_floating_point() or not result.numel():
        return []
    ends = torch.stack((result if result.element_size() > 1 else result.float()).aminmax())
    return ["NaN"] if ends.isnan().any() else ["infinity"] if ends.isinf().any() else []


def _scale_down(tensor: Tensor, limit: float) -> None:
    if tensor.is_floating_point() and tensor.element_size() > 1 and tensor.numel():
        largest = max(abs(float(end)) for end in tensor.aminmax())
        if limit < largest < math.inf:
            tensor.mul_(0.99 * limit / largest)
