"""Runs a model of transformers once on the meta device, which has shapes and no data, and notes what it calls."""

import contextlib
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
import transformers
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

TOKENS = 11  # a prime, so that no other size is taken for it
PRODUCTS = ("mm", "addmm", "bmm", "baddbmm")
COPIES = ("_to_copy", "clone", "_unsafe_view")
# Functions of a model's module, by the kind of work that they do.
FUNCTIONS = {"rope": r"apply_rotary_\w*emb\w*", "gated_delta_rule": r"torch_chunk_gated_delta_rule"}


@dataclass
class ModuleCall:
    kind: str
    path: str
    module: Any
    args: tuple[Any, ...]
    details: dict[str, Any] = field(default_factory=dict)


class MetaRun(TorchDispatchMode):
    def __init__(self, config: Any) -> None:
        super().__init__()
        self.calls: list[ModuleCall] = []
        self.used: set[int] = set()  # the ids of the weights that some call accounts for
        self._inside: list[tuple[str, nn.Module]] = []
        self._weights, self._makers, self._windows = (WeakIdKeyDictionary() for _ in range(3))
        self._since_product: set[str] = set()
        transformers.AttentionInterface.register("noted", self._attention)
        transformers.AttentionMaskInterface.register("noted", self._mask)
        kind = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
        with torch.device("meta"):
            attention = "noted" if kind._can_set_attn_implementation() else "eager"
            self.model = kind._from_config(config, attn_implementation=attention, dtype=torch.bfloat16).eval()
        self._weights.update({weight: weight for weight in self.model.parameters()})
        with self._watching(), torch.no_grad(), self:
            self.model(input_ids=torch.zeros(1, TOKENS, dtype=torch.int64, device="meta"), use_cache=False)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.overloadpacket.__name__
        if name == "_local_scalar_dense" and args[0].is_meta:  # such as whether a position passes a limit
            return False if args[0].dtype == torch.bool else 0
        result = func(*args, **kwargs or {})
        self._since_product.add(name)
        if name in PRODUCTS:
            self._since_product = set()
            self._note("product", *args[-2:], bias=len(args) > 2, weights=[each in self._weights for each in args[-2:]])
            self.used |= {id(self._weights.get(each)) for each in args[-2:]}
        elif name == "convolution":
            self._note(name, *args)
            self.used.add(id(self._weights.get(args[1])))
        elif name == "topk":
            self._note(name, *args, after=set(self._since_product))
        if isinstance(result, torch.Tensor):
            source = args[0] if func.is_view or name in COPIES else result
            self._makers[result] = self._makers.get(source, name)
            if source in self._weights:
                self._weights[result] = self._weights[source]
        return result

    def _note(self, kind: str, *args: Any, **details: Any) -> None:
        self.calls.append(ModuleCall(kind, *self._inside[-1], args, details))

    @contextlib.contextmanager
    def _watching(self) -> Iterator[None]:
        with contextlib.ExitStack() as undo:
            for path, module in self.model.named_modules():
                undo.enter_context(module.register_forward_pre_hook(partial(self._enter, path)))
                undo.enter_context(module.register_forward_hook(self._leave))
                if getattr(getattr(module, "down_proj", None), "ndim", 0) == 3:
                    module.forward = self._experts  # which tokens an expert gets depends on data
            for source in {sys.modules[type(module).__module__] for module in self.model.modules()}:
                for name, function in list(vars(source).items()):
                    for kind in (kind for kind, pattern in FUNCTIONS.items() if re.fullmatch(pattern, name)):
                        undo.enter_context(patch.object(source, name, partial(self._function, kind, function)))
            yield

    def _enter(self, path: str, module: nn.Module, args: tuple[Any, ...]) -> None:
        self._inside.append((path, module))
        if args and not any(module.children()):
            if "Norm" in type(module).__name__:
                self._note("norm", *args, after_sum=self._makers.get(args[0]) in ("add", "add_"))
            elif type(module).__module__.endswith(("activations", "activation")):
                self._note("activation", *args)
        if type(module).__name__.endswith("Indexer"):
            self._note("indexer")
        if getattr(getattr(module, "A_log", None), "ndim", 0) == 2:
            self._note("selective_scan")
            self.used.add(id(module.A_log))

    def _leave(self, *_: Any) -> None:
        self._inside.pop()

    def _function(self, kind: str, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self._note(kind, *args, function=partial(function, **kwargs))
        return function(*args, **kwargs) if kind == "rope" else (torch.empty_like(args[2]), None)

    def _experts(self, x: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
        self._note("experts", x)
        self.used |= set(map(id, self._inside[-1][1].parameters()))
        return torch.empty_like(x)

    def _mask(self, local_size: int | None = None, **_: Any) -> torch.Tensor:
        mask = torch.empty(1, 1, TOKENS, TOKENS, dtype=torch.bfloat16, device="meta")
        self._windows[mask] = local_size
        return mask

    def _attention(self, _: Any, q: Any, k: Any, v: Any, attention_mask: Any = None, **options: Any) -> Any:
        by_mask = None if attention_mask is None else self._windows.get(attention_mask)
        self._note("attention", q, k, v, **options, window=options.get("sliding_window") or by_mask)
        return q.new_empty(q.shape[0], q.shape[2], q.shape[1], v.shape[3]), None
