"""Makes the kernels of one case from its default kernel, and runs our job on each."""

import contextlib
import inspect
import itertools
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch.autograd.graph import saved_tensors_hooks
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from runner.core.users_code import find_function
from runner.harness.input_set import InputSet
from runner.harness.kernel_files import load_kernel
from runner.ops.builders.function import named_values
from runner.ops.draw import RANDOM, torch_dtype
from runner.opspec.outline import outline_of
from runner.standalone.signatures import Callee
from tests.generated.changes import right_changes, wrong_changes
from tests.generated.pool import is_off, pool
from tests.generated.sites import HALVES, InFloat64, Rewriting, Site, widened
from tests.jobs import make_job, master_of, run_job

POOL_SIZE = 24
# A site that runs more often than this is in a loop.
LOOP = 8
_numbers = itertools.count()


@dataclass(frozen=True)
class Change:
    kind: str
    words: str
    is_right: bool
    site: Site | None = None
    function: Callable | None = None

    def __str__(self):
        return f"{self.site}: {self.words}"


UNCHANGED = Change("unchanged", "in float32", True)


class Family:
    """The generated kernels of one case. With `grad`, only the backward pass is changed."""

    def __init__(self, case, fields, grad=False):
        self.case, self.fields, self.grad = case, fields, grad
        job = make_job(case, fields, grad=grad)
        master = master_of(job)
        master.draw(InputSet(master.problem, RANDOM, 0, master.terms.arithmetic))
        self.problem, self.kernel = master.problem, load_kernel(job, master.problem)
        self.plain = {name: tensor.clone() for name, tensor in master.tensors.items()}
        self.dtypes = {name: torch_dtype(spec) for name, spec in self.problem.layout.tensors.items()}
        self.written = [*self.kernel.buffers, *self.kernel.updates]
        returned = self.kernel.main.function(**self.kernel.arguments(self._arguments(self.plain)))
        self._returned_dtypes = [getattr(each, "dtype", None) for each in tree_leaves(returned)]
        # An op may store the very bits of one input, which must then keep its dtype.
        for narrow in [(), *zip(self.plain)]:
            self._narrow = narrow
            with contextlib.suppress(RuntimeError):
                self._results(self.plain, Rewriting(), torch.float32)
                break

    def changes(self):
        """Lists all changes, in an order that is fixed and has nothing to do with their kind."""
        self._results(self.plain, mode := Rewriting(), torch.float32)
        dtype, found = getattr(torch, self.problem.shape.dtype), []
        half = dtype if dtype in HALVES else None
        for site, call in mode.seen.items():
            if site.is_backward == self.grad:
                wrong = wrong_changes(site, call, half or torch.bfloat16, mode.visits[site] > LOOP)
                found += [Change(kind, words, False, site, function) for kind, words, function in wrong]
                found += [
                    Change(kind, words, True, site, each) for kind, words, each in right_changes(site, call, half)
                ]
        return [UNCHANGED, *sorted(found, key=lambda each: zlib.crc32(str(each).encode()))]

    def counts(self, change):
        """Tells whether float64 shows the changed kernel to be wrong on some input of the pool."""
        for tensors, wanted in self._truths:
            try:
                found = self._results(tensors, Rewriting(change.site, change.function), torch.float64)
            except (RuntimeError, IndexError, TypeError, ValueError):  # the change does not fit this operator
                return False
            if any(is_off(found[name], wanted[name], self.dtypes[name]) for name in wanted):
                return True
        return False

    def record(self, change, case=None, sizes=None, **keys):
        """Runs our job on the changed kernel. `case` may spell the op another way, and `sizes` change its fields."""
        name = f"generated_{next(_numbers)}"
        globals()[name] = self._kernel(change)
        try:
            return run_job(
                case or self.case,
                self.fields | (sizes or {}),
                kernel=f"{__name__}:{name}",
                grad=self.grad,
                **{"fail_fast": True} | keys,
            )
        finally:
            del globals()[name]

    def large_sizes(self, elements, most_flops):
        """Raises the first size of the first input until an input has so many elements. None if that is too much."""
        shape = self.problem.shape
        first = str(next(iter(shape.op.formulas.inputs.values())).shape).strip("[]").split(",")[0].strip("' ")
        for name in [first] if type(shape.values.get(first)) is int else []:
            for times in (2**power for power in range(1, 20)):
                larger = shape.changed(**{name: shape[name] * times + 3})
                if larger.is_valid() and max(spec.numel for spec in larger.inputs().values()) >= elements:
                    is_looped = self.problem.cost.replayed_steps > LOOP**2 or not self.problem.cost.replayed_steps
                    return (
                        None
                        if is_looped or self.written or self.problem.cost.flops * times > most_flops
                        else {name: larger[name]}
                    )
        return None

    @cached_property
    def _truths(self):
        """Inputs that a case makes itself, and floats of 8 bits, keep their values."""
        case, shape = self.case, self.problem.shape
        declared, made = shape.op.formulas.inputs, set()
        if make := getattr(shape.op.code, "make", None):
            made = _names_made(make, shape)
        bounds = {
            name: declared[name].bounds(shape) if name in declared else (None, None)
            for name, tensor in self.plain.items()
            if tensor.dtype in (*HALVES, torch.float32) and name not in made and not name.endswith("_scale")
        }
        found = []
        for tensors in pool(self.plain, bounds, POOL_SIZE):
            results = self._results(tensors, Rewriting(), torch.float64)
            if not any(each.double().isnan().any() for each in results.values()):
                found.append((tensors, results))
        assert found, case
        return found

    def _arguments(self, tensors):
        offered = self.kernel.offered(()) | self.problem.calling.arguments
        offered |= {name: tensor.clone() for name, tensor in tensors.items()}
        specs = self.problem.layout.outputs
        offered |= {name: torch.zeros(specs[name].dims, dtype=self.dtypes[name]) for name in self.kernel.buffers}
        return {name: value for name, value in offered.items() if name in self.kernel.names}

    def _run(self, arguments, dtype, tracked=()):
        wide = widened(arguments, dtype) | {name: arguments[name] for name in self._narrow}
        wide |= {name: dtype for name in ("dtype", "out_dtype") if wide.get(name) in HALVES}
        leaves = {name: wide[name].requires_grad_() for name in tracked}
        wide |= {name: leaf.clone() for name, leaf in leaves.items()}
        # A reference may go on to change in place what autograd has saved.
        with (
            sdpa_kernel(SDPBackend.MATH),
            saved_tensors_hooks(lambda saved: saved.detach().clone(), lambda saved: saved),
        ):
            return self.kernel.main.function(**self.kernel.arguments(wide)), wide, leaves

    def _results(self, tensors, mode, dtype):
        calling = self.problem.calling
        with InFloat64() if dtype == torch.float64 else torch.enable_grad(), mode:
            returned, wide, leaves = self._run(self._arguments(tensors), dtype, calling.gradients)
            results = self.kernel.named_results(returned, wide)
            if self.grad:
                upstream = {name: tensors[own] for name, own in calling.upstream.items()}
                found = _gradients(results, upstream, leaves)
                results = {calling.gradients[name]: each for name, each in found.items()}
        return {name: each.detach() for name, each in results.items()}

    def _kernel(self, change):
        def forward(arguments):
            with Rewriting(change.site, change.function):
                returned, wide, _ = self._run(arguments, torch.float32)
            for name in self.written:
                arguments[name].copy_(wide[name])
            leaves, tree = tree_flatten(returned)
            leaves = [
                each.to(dtype) if dtype else each for each, dtype in zip(leaves, self._returned_dtypes, strict=True)
            ]
            return tree_unflatten(leaves, tree)

        def backward(arguments, upstream):
            with torch.enable_grad(), Rewriting(change.site, change.function):
                returned, _, leaves = self._run(arguments, torch.float32, self.problem.calling.gradients)
                return _gradients(dict(enumerate(tree_leaves(returned))), upstream, leaves)

        def kernel(**arguments):
            if not self.grad:
                return forward(arguments)
            names, trees = list(self.problem.calling.gradients), []
            leaves = _BothPasses.apply(forward, backward, arguments, names, trees, *map(arguments.get, names))
            return tree_unflatten(leaves, trees[0])

        parameters = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in self._arguments(self.plain)]
        kernel.__signature__ = inspect.Signature(parameters)
        return kernel


class _BothPasses(torch.autograd.Function):
    """The backward pass runs the forward pass again, so it keeps nothing but the inputs."""

    @staticmethod
    def forward(ctx, forward, backward, arguments, names, trees, *tracked):
        ctx.pullback, ctx.names = backward, names
        ctx.arguments = {name: each.clone() if torch.is_tensor(each) else each for name, each in arguments.items()}
        leaves, tree = tree_flatten(forward(arguments))
        trees.append(tree)
        return tuple(leaves)

    @staticmethod
    def backward(ctx, *upstream):
        found = ctx.pullback(ctx.arguments, dict(enumerate(upstream)))
        return *[None] * 5, *(found[name].to(ctx.arguments[name].dtype) for name in ctx.names)


def _gradients(results, upstream, leaves):
    used = [name for name in upstream if torch.is_tensor(results[name]) and results[name].requires_grad]
    used = [name for name in used if results[name].element_size() > 1]  # a rounding to 8 bits has no gradient
    loss = sum((results[name] * upstream[name].to(results[name].dtype)).sum() for name in used)
    with torch.autograd.set_multithreading_enabled(False):
        return dict(zip(leaves, torch.autograd.grad(loss, list(leaves.values()), materialize_grads=True), strict=True))


def _names_made(make, shape):
    return set(Callee(find_function(make))({"probe": None} | named_values(outline_of(shape))))
