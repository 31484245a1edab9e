"""Shrinks a shape until its tensors take no more than fit= allows."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

from runner.core.errors import ReferenceFault
from runner.core.job import Job
from runner.inputs.problem_code import problem_code
from runner.opspec.search_space import search_space
from runner.opspec.shape import ImpossibleShape, Shape
from runner.tasks.execute import Executor

# If half of a size breaks a condition, this many smaller sizes are tried.
MOST_TRIES = 1024
# A problem runs its own code for each try. Where it need not be shrunk, a step must save an eighth.
MOST_TRIES_OF_PROBLEM, WORTHWHILE = 8, 7 / 8


def fitted(executor: Executor, job: Job) -> dict[str, object] | None:
    """The values of the fields, or None if no shape is small enough."""
    assert job.fit is not None
    if job.shape.spec.problem:
        return _fitted_problem(job.shape, job.fit)
    shape: Shape | None = job.shape
    with suppress(ReferenceFault, NotImplementedError):  # the job itself will report that
        while shape and (
            _bytes(shape) > job.fit or _bytes(executor.observed(replace(job.at(shape), task="plan")).shape) > job.fit
        ):
            shape = _smaller(shape)
    return shape.values if shape else None


def _bytes(shape: Shape) -> int:
    return sum(spec.nbytes for spec in (*shape.presented().values(), *shape.outputs().values()))


def _smaller(shape: Shape) -> Shape | None:
    """With its largest size halved. Sizes such as a head's, which kernels specialise on, come last."""
    search = search_space(shape)
    if any(shape[name] != value for name, value in search.tight().items()):
        return shape.changed(**search.tight())

    def largest(name: str) -> int:
        return max(shape[name], default=0) if isinstance(shape[name], tuple) else shape[name]

    sizes = [name for name in search.boundaries() if type(shape[name]) in (int, tuple) and largest(name) > 1]
    for name in sorted(sizes, key=lambda name: (name not in search.counts + search.extents, -largest(name))):
        value = shape[name]
        halves = (
            [tuple(each // 2 for each in value)] if isinstance(value, tuple) else range(value // 2, 0, -1)[:MOST_TRIES]
        )
        for half in halves:
            smaller = shape.changed(**search.following({name: half}))
            try:
                smaller.validate()
            except ImpossibleShape:
                continue
            if _bytes(smaller) < _bytes(shape):
                return smaller
    return None


def _fitted_problem(shape: Shape, limit: int) -> dict[str, object] | None:
    @cache
    def footprint(shape: Shape) -> tuple[int, ...] | None:
        try:
            shape.validate()
            return problem_code(shape.spec).footprint(shape)
        except Exception:  # the problem does not take these sizes
            return None

    for place in range(len(footprint(shape) or ())):
        stuck: set[tuple[str, ...]] = set()
        while (now := (footprint(shape) or ())[place]) > limit:
            goal = now * WORTHWHILE if place else now - 1
            for names in (names for names in _size_groups(shape) if names not in stuck):
                # Only a size that is refused calls for its neighbours: it may have to be a multiple of another.
                valid = next((each for each in _halves(shape, names) if footprint(each)), None)
                if valid and (footprint(valid) or ())[place] <= goal:
                    shape = valid
                    break
                stuck.add(names)
            else:
                if not place:
                    return None
                break
    return shape.values


def _size_groups(shape: Shape) -> list[tuple[str, ...]]:
    """The largest first. Equal sizes are tried together before singly, so that a square stays one."""
    sizes = {name: value if isinstance(value, tuple) else (value,) for name, value in shape.values.items()}
    if shape.spec.problem and shape.spec.problem.format != "kernelbench":
        sizes = {name: value for name, value in sizes.items() if shape.spec.fields[name].hunt}
    largest = {name: max(value) for name, value in sizes.items() if value and {*map(type, value)} == {int}}
    groups: list[tuple[str, ...]] = []
    for size in sorted({size for size in largest.values() if size > 1}, reverse=True):
        names = tuple(name for name in largest if largest[name] == size)
        groups += dict.fromkeys([names, *((name,) for name in names)])
    return groups


def _halves(shape: Shape, names: tuple[str, ...]) -> Iterator[Shape]:
    def halved(value: Any, less: int) -> Any:
        if isinstance(value, tuple):
            return tuple(halved(each, less) if each == max(value) else each for each in value)
        return max(1, value // 2 - less)

    for less in range(MOST_TRIES_OF_PROBLEM):
        yield shape.changed(**{name: halved(shape[name], less) for name in names})
