"""Builds the problem of an op or a case that names a plain reference, and declares its inputs."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from runner.core.errors import UsageError, blaming, describe, unknown
from runner.core.users_code import find_function, module_function
from runner.ops.builders.declared_inputs import DeclaredInputs
from runner.ops.builders.function import Observed, PlainFunction, problem_of_function
from runner.ops.builders.module_weights import with_module_weights
from runner.ops.files.kinds import CaseReference, PlainReference
from runner.ops.problem import BuildContext, Problem
from runner.opspec.fields import COMMON_FIELDS
from runner.opspec.op import Op
from runner.opspec.shape import Shape
from runner.standalone.module_class import is_module_class
from runner.standalone.placement import importing_a_reference
from runner.standalone.signatures import Callee, like_reference, parameters


def from_reference(shape: Shape, context: BuildContext) -> Problem:
    code = shape.op.code
    assert isinstance(code, PlainReference)
    with context.step("while loading the reference"):
        reference, make, undefined = _functions_of(shape.op, code, shape.dtype)
    inputs = DeclaredInputs(make, code.special_inputs)
    finish = partial(with_argument_warnings, options_are_off=code.is_bundled)
    function = PlainFunction(
        callee=reference,
        draw=inputs.draw,
        special_probes=inputs.probes(),
        undefined=undefined,
        draws_on_any_device=True,
        finish=finish,
    )
    with context.step("while loading the reference"):
        function = with_module_weights(function, shape, context)
    return problem_of_function(function, shape, context)


def unused_fields(op: Op) -> list[str]:
    """Lists the fields of a case that neither its own keys nor its functions use."""
    assert isinstance(op.code, PlainReference)
    functions = _functions_of(op, op.code)
    if not isinstance(op.code, CaseReference):  # an op's file may declare fields for its kernels alone
        return []
    expressions = [value for operand in op.formulas.inputs.values() for value in vars(operand).values()]
    expressions += [op.formulas.flops, *(condition.holds for condition in op.formulas.requires)]
    used = {name for expression in expressions for name in getattr(expression, "names", ())}
    used |= {*COMMON_FIELDS, op.code.random, *(name for function in functions if function for name in function.names)}
    return [name for name in op.fields if name not in used]


def load_checked(
    key: str, target: str, op: Op, tensors: list[str], optional: Sequence[str] = (), dtype: str = "float32"
) -> Callee:
    """Loads one of a case's functions. It must take all `tensors`, and need nothing that is lacking."""
    try:
        with importing_a_reference():
            function = find_function(target)
    except UsageError as error:
        raise UsageError(f"{key}: {error}") from error
    except (Exception, SystemExit) as error:
        raise UsageError(f"{key}: cannot import {target.rpartition(':')[0]} ({describe(error)}).") from error
    if is_module_class(function):
        with blaming(key):
            function = module_function(function, [*op.fields, *op.derived], dtype)
    is_opaque = all(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in parameters(function))
    callee = like_reference(function, tensors if is_opaque else [], tensors, op.fields, {})
    name = target.rpartition(":")[2]
    if untaken := [each for each in tensors if each not in callee.names]:
        raise unknown("parameter", untaken[0], callee.defaults, f" under inputs: the {key} {name} does not take it")
    offered = {*tensors, *optional, *op.fields, *op.formulas.arguments, *op.derived, "probe"}
    if lacking := [each for each in callee.required if each not in offered]:
        kinds = "a field or an input" if tensors or optional else "a field"
        raise UsageError(f"{key}: {name} needs '{lacking[0]}': add it to the case as {kinds}.")
    return callee


def with_argument_warnings(problem: Problem, observed: Observed, options_are_off: bool = False) -> Problem:
    """Warns of what the reference takes or does, and a kernel may have missed.

    With `options_are_off`, a field that the reference may be right without is one that is unset or no float.
    """
    shape, fields = problem.shape, problem.shape.op.fields
    taken = [name for name in problem.calling.order if name in problem.calling.arguments and name in fields]
    taken = [name for name in taken if name != problem.calling.seed]
    # A kernel can read sizes from its tensors, and may be written for one convention.
    settings = [name for name in taken if not (fields[name].hunt or fields[name].conventions)]
    if options_are_off:
        settings = [name for name in settings if shape[name] and isinstance(shape[name], float)]

    def warnings(names: frozenset[str]) -> list[str]:
        untaken = [f"The reference takes {name}, but the kernel does not." for name in settings if name not in names]
        advice = "If a kernel must do so too, list it under updates."
        return untaken + [f"The reference changes {name}. {advice}" for name in observed.clobbers]

    return replace(problem, warnings=warnings)


def _functions_of(op: Op, code: PlainReference, dtype: str = "float32") -> tuple[Callee, Callee | None, Callee | None]:
    reference = load_checked("reference", code.reference, op, list(op.formulas.inputs), dtype=dtype)
    make = load_checked("make", code.make, op, []) if code.make else None
    undefined = load_checked("undefined", code.undefined, op, [], list(op.formulas.inputs)) if code.undefined else None
    return reference, make, undefined
