"""The least loop that judges a kernel by a derived budget."""

import torch

from runner.numerics.derived import Derived, Recorded
from runner.numerics.derived.as_written import run_as_written
from runner.numerics.formats import Arithmetic
from runner.numerics.judge import judge, overall_fault


def named(result):
    if isinstance(result, dict):
        return result
    if isinstance(result, torch.Tensor):
        return {"out": result}
    return {f"out{number}": each for number, each in enumerate(result or ()) if each is not None}


def wrapped(function, updates=(), **fields):
    return Recorded(lambda tensors: named(function(**tensors, **fields)) | {name: tensors[name] for name in updates})


def arithmetic_of(dtype, precision=()):
    name = str(dtype).removeprefix("torch.")
    return Arithmetic.of(name, name, tuple(precision))


def fault_in(results, expected):
    verdict = judge(results, expected)
    if not verdict.right:
        return f"{verdict.name}: {verdict.share:.3g} budgets"
    faults = (f"{name}: {fault}" for name in results if (fault := overall_fault(results[name], expected[name])))
    return next(faults, None)


def fault(derived, results, tensors):
    """What is wrong with the results, or None."""
    return fault_in(results, derived.expected) and fault_in(results, derived.reconsider(results, tensors))


def copies(tensors):
    return {name: tensor.clone() for name, tensor in tensors.items()}


def as_written(reference, tensors):
    return run_as_written(reference.call, tensors)


def check(kernel, reference, dtype, precision=(), updates=(), **tensors):
    """One call on the given values."""
    derived = Derived(wrapped(reference, updates), tensors, arithmetic_of(dtype, precision), 0)
    return fault(derived, wrapped(kernel, updates)(copies(tensors)), tensors)
