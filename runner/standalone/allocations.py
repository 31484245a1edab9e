"""Poison in the memory that a kernel allocates itself. Repro scripts use it too.

torch's deterministic mode can fill such memory as well. But it also picks other kernels than the timed ones, raises
for packed dtypes, and does nothing on an NPU.
"""

import sys
from types import MethodType
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from runner.standalone.tensor_trees import tensors_in

# NaN in every float format, and -1 as an index.
POISON = 0xFF
# Near the largest number of every format. It is for a device that has no NaN.
FINITE_POISON = 0x7B
ALLOCATING = ("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided")


class PoisonedAllocations(TorchDispatchMode):
    """Fills what `torch.empty` and its kin give, also inside an extension or a custom operator."""

    supports_higher_order_operators = True

    def __init__(self, float_byte: int = POISON) -> None:
        super().__init__()
        self._float_byte = float_byte
        if compiler := sys.modules.get("torch._dynamo"):  # between two graphs, it would compile this mode's own code
            vars(self)["__torch_dispatch__"] = MethodType(compiler.disable(type(self).__torch_dispatch__), self)

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Lets a compiled function run as it was compiled. Under any other mode, torch would run it eagerly."""
        return True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Keeps torch from importing its compiler, which takes seconds."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "_opname", None)
        if isinstance(func, torch._ops.OpOverload) and func.namespace not in ("aten", "prim", "prims") and not types:
            return self._inside(func, args, kwargs)
        kept = args[0].untyped_storage().nbytes() if name == "resize_" else 0
        result = func(*args, **kwargs)
        if name in (*ALLOCATING, "resize_") and not types and result.layout == torch.strided and not result.is_meta:
            self._fill(result, kept)
        return result

    def _inside(self, func: Any, args: Any, kwargs: Any) -> Any:
        """Calls a custom operator's own kernel with this mode still on."""
        tensors = tensors_in([args, kwargs])
        if not tensors:
            return func(*args, **kwargs)
        keys = torch._C._dispatch_keys(tensors[0])
        for tensor in tensors[1:]:
            keys |= torch._C._dispatch_keys(tensor)
        with self:
            return func.redispatch(
                keys & torch._C._dispatch_keyset_full_after(torch.DispatchKey.Python), *args, **kwargs
            )

    def _fill(self, tensor: torch.Tensor, kept_bytes: int) -> None:
        is_float = tensor.is_floating_point() or tensor.is_complex()
        byte = self._float_byte if is_float else 1 if tensor.dtype == torch.bool else FINITE_POISON
        memory = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())
        memory[kept_bytes:].fill_(byte)
