"""Reads a workload in JAXBench's format, and its adapted copy, without changing either."""

import importlib.util
import inspect
import sys
from collections.abc import Mapping, Sequence
from functools import cache, cached_property, partial
from pathlib import Path
from types import ModuleType
from typing import Any

import jax
import numpy as np
import yaml

HARNESS_TOLERANCE, ADAPTED_TOLERANCE = 1e-2, 1e-3


def _module(path: Path) -> ModuleType:
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(path.parent))
    spec = importlib.util.spec_from_file_location(f"workload_{path.stem}", path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class Original:
    """baseline.py. Several configs come as CONFIGS, one built at a time, or as one list that holds them all."""

    def __init__(self, path: Path, as_harness: bool) -> None:
        """JAXBench's harness asks for bfloat16 wherever `create_inputs` takes a dtype."""
        self.module = _module(path)
        takes_dtype = as_harness and "dtype" in inspect.signature(self.module.create_inputs).parameters
        self._create_inputs = partial(self.module.create_inputs, **{"dtype": jax.numpy.bfloat16} if takes_dtype else {})
        self.config: Mapping[str, Any] = getattr(self.module, "CONFIG", {})
        self._configs: Mapping[str, Any] = getattr(self.module, "CONFIGS", None) or {}

    @cached_property
    def _all_inputs(self) -> list[Sequence[Any]]:
        inputs = self._create_inputs()
        inputs = inputs if isinstance(inputs, list | tuple) else [inputs]
        return list(inputs) if inputs and all(isinstance(each, list | tuple) for each in inputs) else [inputs]

    def names(self) -> list[str]:
        if self._configs:
            return list(map(str, self._configs))
        named, count = list(map(str, self.config.get("configs") or ())), len(self._all_inputs)
        return named if len(named) == count else [str(index) for index in range(count)] if count > 1 else [""]

    def _keywords(self, index: int) -> dict[str, Any]:
        return {"config": list(self._configs.values())[index]} if self._configs else {}

    def inputs(self, index: int) -> list[Any]:
        inputs = self._create_inputs(**self._keywords(index)) if self._configs else self._all_inputs[index]
        return list(inputs) if isinstance(inputs, list | tuple) else [inputs]

    def flops(self, index: int) -> float | None:
        """None unless the module gives the count for this config."""
        if not hasattr(self.module, "get_flops") or (not self._configs and len(self._all_inputs) > 1):
            return None
        return float(self.module.get_flops(**self._keywords(index)))

    def setting(self, name: str, index: int, default: Any) -> Any:
        own = self._keywords(index).get("config", {})
        return _for_config(own.get(name, self.config.get(name, default)), index)


class Adapted:
    """reference.py and kernel_task.yaml."""

    def __init__(self, folder: Path) -> None:
        self.module = _module(folder / "reference.py")
        self.task: Mapping[str, Any] = yaml.safe_load((folder / "kernel_task.yaml").read_bytes())

    @cached_property
    def inputs(self) -> list[list[Any]]:
        return _flat_configs(self.module.get_inputs())

    @cached_property
    def task_inputs(self) -> list[list[Any]]:
        # The task's code uses these names without importing them.
        names: dict[str, Any] = {"jax": jax, "jnp": jax.numpy, "np": np}
        exec(compile(self.task["input_gen_code"], "input_gen_code", "exec"), names)
        return _flat_configs(names["get_inputs"]())

    def tolerance(self, name: str, index: int) -> float:
        return float(_for_config(self.task.get(name, ADAPTED_TOLERANCE), index))


def _for_config(value: Any, index: int) -> Any:
    return value[min(index, len(value) - 1)] if isinstance(value, list) else value


def _flat_configs(returned: Sequence[Any]) -> list[list[Any]]:
    """Turns one (dynamic, static) pair, or a list of them, into a list of arguments for each config."""
    first = returned[0]
    several = isinstance(first, list | tuple) and len(first) == 2 and isinstance(first[0], list | tuple)
    return [[*dynamic, *(static or ())] for dynamic, static in (returned if several else [returned])]


# A worker serves one workload, whose configs are often all built at once.
load_original, load_adapted, load_module = cache(Original), cache(Adapted), cache(_module)
