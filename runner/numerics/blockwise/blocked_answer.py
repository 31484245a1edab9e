"""An answer that is derived and judged one block at a time."""

import ctypes
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Protocol

import torch
import xxhash

from runner.numerics.answer import Answer, BorrowInputs, Part, Rows, Share, Tensors
from runner.numerics.bits import bits
from runner.numerics.blockwise.block_sum import BlockSum
from runner.numerics.budget import Direction, Expected
from runner.numerics.derived_answer import DerivedAnswer
from runner.numerics.formats import Arithmetic
from runner.numerics.judge import (
    LARGE_ERROR,
    ErrorSums,
    OverallFault,
    Verdict,
    error_sums,
    judge,
    overall_fault,
    relative_error,
)

# A diagnosis looks at a whole result of up to so many elements. Of a larger one it sees the first wrong block.
MOST_DIAGNOSED = 2**25
# A block's term of a sum is remembered if it has at most so many elements.
MOST_REMEMBERED = 2**16
# What is remembered of each block splits the heap's free space, so that the next block's temporaries take new pages.
BLOCKS_PER_TRIM = 64
# Before a sum over blocks fails, it gets so many noisy replays in all, and each block at least four.
RUNS_FOR_SUMS = 64
# Beyond this share of its budget, no tie could save a sum.
HOPELESS = 2.0


@dataclass
class Judged:
    """What is remembered of a block whose elements were all right."""

    shares: dict[str, float]
    faults: dict[str, OverallFault]
    errors: dict[str, ErrorSums]
    terms: dict[str, Expected] | None  # of the results that are sums; None if they are too large to keep


class Source(Protocol):
    judged: dict[object, Judged]  # by the bits of a block's inputs and results, over all of a job's calls

    def answer_of(self, block: Rows, tensors: Tensors, arithmetic: Arithmetic) -> DerivedAnswer: ...

    def is_cut_wrong(self, tensors: Tensors) -> bool:
        """Tries the blocks again, on these inputs. If they fail, it gives no more answers in blocks."""


@dataclass
class _Walk:
    """What the blocks of one call have shown."""

    shares: dict[str, float] = field(default_factory=dict)
    faults: dict[str, OverallFault] = field(default_factory=dict)
    errors: dict[str, ErrorSums] = field(default_factory=dict)
    wrong: Rows | None = None  # the first block that has a fault of either kind

    def add(self, block: Rows, judged: Judged) -> None:
        self.shares |= {name: max(share, self.shares.get(name, 0.0)) for name, share in judged.shares.items()}
        self.errors |= {name: own.merged(self.errors.get(name, ErrorSums())) for name, own in judged.errors.items()}
        self.faults = judged.faults | self.faults
        if not self.is_right or (judged.faults and not self.wrong):
            self.wrong = block

    @property
    def is_right(self) -> bool:
        return max(self.shares.values(), default=0.0) <= 1


class BlockedAnswer(Answer):
    def __init__(self, source: Source, blocks: list[Rows], tensors: Tensors, arithmetic: Arithmetic) -> None:
        self._source, self._blocks, self._arithmetic = source, blocks, arithmetic
        self._inputs: BorrowInputs = lambda: nullcontext(tensors)
        self._share: Share | None = None
        self._progress: Callable[[str], None] = lambda words: None
        self._measures_errors = not source.judged  # only a job's first call reports them
        self._kept: dict[Rows, DerivedAnswer] = {}  # of the first block, and of those that were wrong
        self._sums: dict[str, Expected] = {}
        self._whole: dict[str, Expected] | None = None
        self._walk = _Walk()

    def connect(self, inputs: BorrowInputs, share: Share | None, progress: Callable[[str], None]) -> None:
        self._inputs, self._share, self._progress = inputs, share, progress

    def widen_to(self, rtol_for: Callable[[str], float]) -> None:
        """All its budgets are derived."""

    @property
    def expected(self) -> dict[str, Expected]:  # type: ignore[override]
        if self._whole is None:
            self._whole = self._joined(DerivedAnswer.settle)
        return self._whole

    def judge(self, results: Tensors) -> Verdict:
        self._walk = self._walked(results)
        if (self._walk.wrong or not self._walk.is_right) and len(self._blocks) > 1:
            with self._inputs() as tensors:
                needs_ties = not self._walk.wrong and max(self._walk.shares.values()) <= HOPELESS
                if needs_ties or self._source.is_cut_wrong(tensors):
                    self._blocks, self._kept, self._sums, self._whole = [Rows()], {}, {}, None
                    self._walk = self._walked(results)
        name = max(self._walk.shares, key=self._walk.shares.__getitem__)
        return Verdict(name, results[name], dict.fromkeys(results, 0.0) | self._walk.shares)

    def overall_faults(self, results: Tensors) -> dict[str, OverallFault]:
        return {name: fault for name, fault in self._walk.faults.items() if name in results}

    def errors(self, results: Tensors) -> dict[str, ErrorSums]:
        return {name: self._walk.errors.get(name, ErrorSums()) for name in results}

    def parts(self) -> Iterator[Part]:
        for block in self._blocks:
            answer = self._answer_of(block)
            if block != self._blocks[0]:
                answer.settle()
            yield self._part(block, answer)

    def part_with_fault(self) -> Part:
        if sum(shape.numel() for shape in self.result_shapes().values()) <= MOST_DIAGNOSED:
            return Part(Rows(), self.expected)
        return self._part(self._suspect, self._answer_of(self._suspect))

    def result_shapes(self) -> dict[str, torch.Size]:
        first, size = self._blocks[0], sum(block.count for block in self._blocks)
        shapes = self._answer_of(first).result_shapes()
        return {
            name: torch.Size([*own[: first.axis], size, *own[first.axis + 1 :]]) if name in first.names else own
            for name, own in shapes.items()
        }

    def widen_for_any_kernel(self) -> bool:
        self._whole = self._joined(DerivedAnswer.widen_for_any_kernel)
        return True

    def own_faults(self, checks_repeat: bool) -> dict[str, str]:
        return self._answer_of(self._suspect).own_faults(checks_repeat)

    def settle(self) -> None:
        self._answer_of(self._blocks[0]).settle()

    def directions(self, results: Tensors) -> list[Direction]:
        return self._answer_of(self._blocks[0]).directions(self._results_in(self._blocks[0], results))

    def cause(self, name: str, results: Tensors) -> str | None:
        own = self._results_in(self._suspect, results)
        return self._answer_of(self._suspect).cause(name, own) if name in own else None

    def ignores(self, precision: str, known: tuple[str, ...]) -> str | None:
        return self._answer_of(self._blocks[0]).ignores(precision, known)

    @property
    def _suspect(self) -> Rows:
        return self._walk.wrong or self._blocks[0]

    def _is_summed(self, name: str) -> bool:
        return len(self._blocks) > 1 and name not in self._blocks[0].names

    def _results_in(self, block: Rows, results: Tensors) -> Tensors:
        return {name: block.of(name, result) for name, result in results.items() if not self._is_summed(name)}

    def _part(self, block: Rows, answer: DerivedAnswer) -> Part:
        return Part(
            block, {name: own for name, own in answer.expected.items() if not self._is_summed(name)} | self._sums
        )

    def _answer_of(self, block: Rows) -> DerivedAnswer:
        if block in self._kept:
            return self._kept[block]

        @contextmanager
        def inputs() -> Iterator[Tensors]:
            with self._inputs() as tensors:
                yield block.of_all(tensors)

        with self._inputs() as tensors:
            answer, share = self._source.answer_of(block, tensors, self._arithmetic), self._share
        answer.connect(
            inputs, share and (lambda key, compute: share((block.start, block.count), compute)), self._progress
        )
        if block == self._blocks[0]:
            self._kept[block] = answer
        return answer

    def _in_turn(self) -> Iterator[Rows]:
        for number, block in enumerate(self._blocks, 1):
            self._progress(f"block {number:,} of {len(self._blocks):,} of the reference")
            yield block
            if number % BLOCKS_PER_TRIM == 0:
                _return_freed_memory()
        self._progress("")

    def _walked(self, results: Tensors) -> _Walk:
        walk, summed = _Walk(), {name: result for name, result in results.items() if self._is_summed(name)}
        totals = {name: BlockSum(result.dtype) for name, result in summed.items()}
        with self._inputs() as tensors:
            shared = _digest({name: each for name, each in tensors.items() if name not in self._blocks[0].names})
            for block in self._in_turn():
                own = self._results_in(block, results)
                split = {name: block.of(name, each) for name, each in tensors.items() if name in block.names}
                digests = shared, _digest(split), _digest(own)
                key = None if None in digests else (self._arithmetic, block, tuple(results), digests)
                judged = self._source.judged.get(key)
                if judged is None or judged.terms is None:
                    judged = self._judged(block, own, list(summed), key)
                walk.add(block, judged)
                if not walk.is_right:
                    return walk
                for name, term in (judged.terms or {}).items():
                    totals[name].add(term, block.count)
        if summed:
            self._judge_sums(summed, totals, walk)
        return walk

    def _judged(self, block: Rows, results: Tensors, summed: list[str], key: object) -> Judged:
        answer = self._answer_of(block)
        verdict = answer.judge(results)
        faults = answer.overall_faults(results) if verdict.right else {}
        errors = answer.errors(results) if self._measures_errors else {}
        judged = Judged(verdict.shares, faults, errors, {name: answer.expected[name] for name in summed})
        if not verdict.right or faults:
            if len(self._kept) < 2 or not verdict.right:
                self._kept[block] = answer
            if self._whole is not None:
                self._store(self._whole, block, answer.expected)
        elif key:
            is_small = all(answer.expected[name].value.numel() <= MOST_REMEMBERED for name in summed)
            self._source.judged[key] = judged if is_small else replace(judged, terms=None)
        return judged

    def _judge_sums(self, results: Tensors, totals: dict[str, BlockSum], walk: _Walk) -> None:
        """The errors of many blocks add up to an estimate that is as good as that of many replays."""
        self._sums = self._sums or {name: total.expected() for name, total in totals.items()}
        runs = max(4, math.ceil(RUNS_FOR_SUMS / len(self._blocks)))
        if not judge(results, self._sums).right:
            totals = {name: BlockSum(result.dtype) for name, result in results.items()}
            for block in self._in_turn():
                (answer := self._answer_of(block)).settle(runs)
                for name, total in totals.items():
                    total.add(answer.expected[name], block.count)
            self._sums = {name: total.expected() for name, total in totals.items()}
        if self._whole is not None:
            self._whole |= self._sums
        walk.shares |= judge(results, self._sums).shares
        for name, result in results.items():
            expected = self._sums[name]
            walk.errors[name] = error_sums(result, expected)
            is_doubtful = relative_error(result, expected) > LARGE_ERROR or overall_fault(result, expected)
            if is_doubtful and walk.shares[name] <= 1:  # only the whole can tell what excuses that
                walk.shares[name] = HOPELESS

    def _joined(self, widen: Callable[[DerivedAnswer], object]) -> dict[str, Expected]:
        whole: dict[str, Expected] = {}
        totals: dict[str, BlockSum] = {}
        for block in self._in_turn():
            widen(answer := self._answer_of(block))
            self._store(whole, block, answer.expected)
            for name in filter(self._is_summed, answer.expected):
                dtype = answer.derived.dtypes[name]
                totals.setdefault(name, BlockSum(dtype)).add(answer.expected[name], block.count)
        whole |= {name: total.expected() for name, total in totals.items()} | self._sums
        return {name: whole[name] for name in self.result_shapes()}

    def _store(self, wholes: dict[str, Expected], block: Rows, parts: dict[str, Expected]) -> None:
        for name, part in parts.items():
            if self._is_summed(name):
                continue
            if name not in wholes:
                shape = self.result_shapes()[name]
                value, budget = part.value.new_empty(shape), part.budget.new_empty(shape)
                wholes[name] = replace(part, value=value, budget=budget, judged=None)
            whole = wholes[name]
            block.of(name, whole.value).copy_(part.value)
            block.of(name, whole.budget).copy_(part.budget)
            if part.judged is not None and whole.judged is None:
                whole.judged = torch.ones_like(whole.budget, dtype=torch.bool)
            if whole.judged is not None:
                block.of(name, whole.judged)[...] = True if part.judged is None else part.judged
            if whole.gain and whole.rms and part.gain and part.rms:
                whole.gain, whole.rms = max(whole.gain, part.gain), max(whole.rms, part.rms)
            whole.remark = whole.remark or part.remark


def _digest(tensors: Tensors) -> bytes | None:
    """Gives None for a device's tensors. There it is quicker to judge a block again than to fetch it."""
    digest = xxhash.xxh3_128()
    for tensor in tensors.values():
        if tensor.device.type != "cpu":
            return None
        digest.update(bits(tensor.contiguous().view(-1)).numpy().data)
    return digest.digest()


def _return_freed_memory() -> None:
    """Hands the system the free pages that lie between live allocations, which glibc otherwise keeps."""
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)
