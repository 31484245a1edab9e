"""Lowers a function for a TPU that is not there, and adds up the buffers that its Pallas kernels declare."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import jax
from jax.experimental.pallas import tpu
from jax.extend.core import jaxprs_in_params

# Unless a block asks for another number, one copy is in use while the next is fetched.
USUAL_BUFFERS = 2


class Refusal(Exception):
    pass


class TpuLaunch(NamedTuple):
    name: str
    grid: list[int | None]  # None for a size that is known only when it runs
    buffer_bytes: Counter[str]  # by memory space, without padding and the compiler's own temporaries
    vmem_limit: int | None


@contextmanager
def as_tpu(kind: str) -> Iterator[None]:
    mesh = jax.sharding.AbstractMesh((), (), abstract_device=jax.sharding.AbstractDevice(kind, 1, "tpu"))
    with jax.sharding.use_abstract_mesh(mesh), tpu.force_tpu_interpret_mode(None):
        yield


def lower(function: Callable[..., Any], operands: tuple[Any, ...], kind: str) -> list[TpuLaunch]:
    """The function may close over values of a trace that is under way, as a grid of dynamic size does."""

    def abstract(tree: Any) -> Any:
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct(jax.numpy.shape(x), jax.numpy.result_type(x)), tree)

    with as_tpu(kind):
        closed = jax.make_jaxpr(function)(*abstract(operands))
        whole = jax.jit(lambda constants, arrays: jax.core.eval_jaxpr(closed.jaxpr, constants, *arrays))
        try:
            whole.trace(abstract(closed.consts), abstract(jax.tree.leaves(operands))).lower(lowering_platforms=("tpu",))
        except Exception as error:  # Mosaic's refusals have many types
            brief = re.sub(
                r" in pallas_call .*?:\d+|Blocked\(block_size=(\d+)\)", lambda found: found[1] or "", str(error)
            )
            raise Refusal(" ".join(brief.partition(", and index_map")[0].split())[:400].rstrip(". ")) from error
    return list(_launches(closed.jaxpr))


def _launches(jaxpr: Any) -> Iterator[TpuLaunch]:
    for equation in jaxpr.eqns:
        if equation.primitive.name != "pallas_call":
            yield from (launch for inner in jaxprs_in_params(equation.params) for launch in _launches(inner))
            continue
        kernel, mapping = equation.params["jaxpr"], equation.params["grid_mapping"]
        copies = [1] * mapping.num_index_operands + list(map(_buffer_count, mapping.block_mappings))
        sizes: Counter[str] = Counter()
        for number, variable in enumerate(kernel.invars):
            space = str(variable.aval.memory_space or "default").upper().replace("DEFAULT", "VMEM")
            if space in ("VMEM", "SMEM"):
                count = math.prod(variable.aval.shape) * (copies[number] if number < len(copies) else 1)
                sizes[space] += count * jax.dtypes.itemsize_bits(variable.aval.dtype) // 8
        grid = [size if isinstance(size, int) else None for size in mapping.grid]
        limit = getattr(equation.params["compiler_params"], "vmem_limit_bytes", None)
        yield TpuLaunch(equation.params["name"] or kernel.debug_info.func_name, grid, sizes, limit)


def _buffer_count(block: Any) -> int:
    if block.has_trivial_window():  # the whole array is fetched once
        return 1
    return getattr(block.pipeline_mode, "buffer_count", USUAL_BUFFERS)
