"""Takes the place of Triton's autotuner. It times nothing: a job tries each config in turn.

Configs that differ only in num_warps or num_stages are interpreted once, unless the kernel takes those arguments.
With a chip, all are compiled. early_config_prune and the hooks apply, and perf_model does not.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from triton.runtime import errors

from backends.triton.front_end import is_static_assertion
from backends.triton.stand_in_kernel import StandInKernel
from runner.core.errors import RuleBroken, Undecided
from runner.core.toolchain import Toolchain


def run_one_config(toolchain: Toolchain, tuner: Any, *args: Any, **kwargs: Any) -> Any:
    job, call, given = toolchain.job, toolchain.call, dict(zip(tuner.arg_names, args, strict=False))
    configs, named = list(tuner.configs), given | kwargs
    if len(configs) > 1 and tuner.early_config_prune:
        configs = list(tuner.early_config_prune(configs, given, **kwargs))
    if not configs:
        raise ValueError(f"early_config_prune left no config for {tuner.base_fn.__name__}")
    dtypes = [each.dtype for each in named.values() if hasattr(each, "dtype")]
    key = id(tuner), str([named.get(name) for name in tuner.keys] + dtypes)
    is_tuning = len(configs) > 1 and key not in job.tuned
    job.tuned.add(key)

    def launch(config: Any, **changes: Any) -> Any:
        if config.pre_hook:
            config.pre_hook(named | config.all_kwargs())
        return tuner.fn.run(*args, **kwargs | changes, **config.all_kwargs())

    if toolchain.chip and call.is_for_chip and len(configs) > 1:
        StandInKernel.build_together([launch(config, warmup=True) for config in configs])
        configs = _usable(toolchain, configs, launch)
    distinct = _distinct(tuner, configs)
    job.config_count = max(job.config_count, len(distinct))
    first = call.config % len(distinct)
    turns = distinct[first:] + distinct[:first]
    text, config = next((turn for turn in turns[:-1] if _passes_its_assertions(toolchain, turn[1], launch)), turns[-1])
    tuner.best_config, hooked = config, named | config.all_kwargs()
    if text:
        call.configs[f"{tuner.base_fn.__name__}: {text}"] = None
    if is_tuning and call.is_run:  # to time them, a GPU runs each config many times on the caller's own tensors
        call.has_tuned = True
        tuner.pre_hook(hooked)
        launch(config)
        tuner.post_hook(hooked, exception=None)
        tuner.pre_hook(hooked, reset_only=True)
    return launch(config)


@contextmanager
def _only_compiling(toolchain: Toolchain) -> Iterator[None]:
    was_run, toolchain.call.is_run = toolchain.call.is_run, False
    try:
        yield
    finally:
        toolchain.call.is_run = was_run


def _usable(toolchain: Toolchain, configs: list[Any], launch: Any) -> list[Any]:
    """Leaves out those that Triton's autotuner passes over. If that is all of them, the nearest miss is raised."""
    usable, refusals = [], []
    passed_over = (errors.OutOfResources, getattr(errors, "PTXASError", errors.OutOfResources), Undecided)
    for config in configs:
        try:
            with _only_compiling(toolchain):
                launch(config)
            usable.append(config)
        except Exception as error:
            if not isinstance(error, passed_over) and not is_static_assertion(error):
                raise
            refusals.append(error)
    late = [error for error in refusals if isinstance(error, Undecided)]
    if usable:
        toolchain.job.warnings += [f"A config was left out, as {error}." for error in late]
        return usable
    too_large = [error for error in refusals if isinstance(error, errors.OutOfResources)]
    if late or not too_large:
        raise (late or refusals)[0]
    nearest = min(too_large, key=lambda error: error.required / error.limit)
    nearest.broken_rule = RuleBroken(
        "resources", f"none of {len(configs)} configs fits; at the least, {nearest.broken_rule}"
    )
    raise nearest


def _passes_its_assertions(toolchain: Toolchain, config: Any, launch: Any) -> bool:
    try:
        with _only_compiling(toolchain):
            launch(config)
    except Exception as error:
        if is_static_assertion(error):
            return False
        raise
    return True


def _distinct(tuner: Any, configs: list[Any]) -> list[tuple[str, Any]]:
    """Lists those that the interpreter can tell apart, each with its words."""
    distinct: dict[tuple[str, Any], Any] = {}
    for config in configs:
        seen = {
            name: value for name, value in config.all_kwargs().items() if name in (*config.kwargs, *tuner.arg_names)
        }
        distinct.setdefault((", ".join(f"{name}={value}" for name, value in seen.items()), config.pre_hook), config)
    return [(text, config) for (text, _), config in distinct.items()]
