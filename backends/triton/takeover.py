"""Has Triton hand every launch to the toolchain, and tells the compiler's refusals from other exceptions."""

import os
import warnings
from functools import partial
from typing import Any

import triton

from backends.triton import ascend, front_end
from backends.triton.as_gpu import answer_queries
from backends.triton.autotuning import run_one_config
from backends.triton.driver import StandInDriver, backend_for, target_of
from backends.triton.patching import around, causes
from backends.triton.stand_in_kernel import StandInKernel
from runner.core.chip import Chip, Limits
from runner.core.errors import RuleBroken, Unavailable
from runner.core.toolchain import Toolchain

# Without chip=, queries are answered for the first of these that the installed Triton compiles for.
USUAL_CHIPS = (
    Chip("h100", "sm90", 132, Limits("cuda", 232448, threads=1024)),
    Chip("910b3", "Ascend910B3", 20, Limits("npu", 196608)),
)
ASCEND_PACKAGES = "install triton-ascend, ascendnpu-ir and pybind11, in an environment without another Triton"

# The Triton functions that users' and libraries' code has defined.
FUNCTIONS: list[Any] = []


def take_over(toolchain: Toolchain) -> None:
    chips = [toolchain.chip] if toolchain.chip else USUAL_CHIPS
    chip = next((each for each in chips if backend_for(target_of(each))), None)
    if not chip or (toolchain.chip and chip.limits.compiler == "npu" and not ascend.find_compiler()):
        remedy = ASCEND_PACKAGES if chips[0].limits.compiler == "npu" else "install the package triton"
        raise Unavailable(f"this Triton cannot compile for the {chips[0].name}: {remedy}")
    warnings.filterwarnings("ignore", "TRITON_DEFAULT_FP_FUSION")
    _leave_tritons_own_interpreter()
    answer_queries(chip)
    StandInDriver(chip).activate()
    triton.compiler.compile = lambda source, target, options, **_: StandInKernel(toolchain, source, target, options)
    tuner = triton.runtime.Autotuner
    tuner.run = lambda *args, **kwargs: run_one_config(toolchain, *args, **kwargs)
    # A library's own subclass would store its choice among timings that mean nothing, for a real GPU to find.
    tuner.__init_subclass__ = classmethod(lambda subclass, **_: setattr(subclass, "run", tuner.run))

    @around(triton.JITFunction, "__init__")
    def define(old: Any, function: Any, *args: Any, **kwargs: Any) -> None:
        old(function, *args, **kwargs)
        if not function.fn.__module__.startswith(("triton.", "torch.")):
            FUNCTIONS.append(function)

    if not toolchain.chip:
        around(triton.JITFunction, "run")(partial(_without_options, front_end.options_of_other_chips(target_of(chip))))


def finding(toolchain: Toolchain, error: Exception) -> RuleBroken | None:
    if rule := next((vars(cause)["broken_rule"] for cause in causes(error) if "broken_rule" in vars(cause)), None):
        return rule
    # A static assertion declines a shape on purpose, as an `assert` in the wrapper does.
    if front_end.is_static_assertion(error) or not front_end.is_refusal(error):
        return None
    where = f"for the {toolchain.chip.name}" if toolchain.chip else "for any chip"
    return RuleBroken("compile", f"Triton cannot compile it {where}: {front_end.refusal_text(error, FUNCTIONS)}")


def _without_options(names: set[str], old: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    own = {name: value for name, value in kwargs.items() if name not in names or name in function.arg_names}
    return old(function, *args, **own)


def _leave_tritons_own_interpreter() -> None:
    """A user's file may set TRITON_INTERPRET, under which a function would never meet the front end."""
    os.environ.pop("TRITON_INTERPRET", None)
    if hasattr(triton, "knobs"):
        vars(triton.knobs.runtime)["interpret"] = False
