"""A job: one case on one backend with one kernel, as a frozen value."""

import hashlib
import json
import math
import re
import shlex
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from runner.core.chip import Chip
from runner.opspec.shape import Shape

SANITIZERS = ("memcheck", "racecheck", "initcheck")
# The kernels that every op with a plain reference has: the reference itself, and torch.compile of it.
OF_REFERENCE = ("reference", "compiled")
REVISION = "git:"
TASKS = ("all", "accuracy", "perf", "plan", "hunt")


@dataclass(frozen=True)
class Occurrence:
    """How often a model or a trace runs a case."""

    calls: int | None = None
    steps: tuple[tuple[str, int], ...] = ()  # for a model, its calls in each step that has it
    coverage: str | None = None  # a sentence on what the suite leaves out


@dataclass(frozen=True)
class Case:
    name: str
    shape: Shape
    arguments: tuple[str, ...] = ()  # command-line words that select this case again
    impossible: str | None = None  # why swept values do not go together
    option_names: tuple[str, ...] = ()  # of the options that a suite offers to whichever kernel takes them
    model: str | None = None
    tp: int | None = None
    ep: int | None = None
    occurrence: Occurrence = Occurrence()
    shrunk_from: str | None = None  # the sizes that fit= has changed, as they were


@dataclass(frozen=True)
class BackendRef:
    name: str
    target: str  # the class, as module.Class
    faults: str | None = None  # the module whose `decode(text)` gives a Fault; it must import without torch
    on_cores: bool = False  # whether its device is the host's cores, so that more workers do more
    visible_devices: str | None = None  # the environment variable that chooses its devices
    exclusive: bool = False  # whether only one process at a time can open a device
    like: str | None = None  # the backend whose devices it shares
    plan_environment: tuple[tuple[str, str], ...] = ()  # variables that keep a plan from opening a device
    inherited_visible_devices: str | None = None  # that of the backend it is like, which holds while its own is unset
    runtime: str | None = None  # a module to import before any file of the user's

    @property
    def hardware(self) -> str:
        return self.like or self.name


@dataclass(frozen=True)
class KernelRef:
    name: str  # as typed, or a built-in's real name
    target: str | None  # file.py:function or module:function; None if the built-in lacks this op
    builtin: bool = False
    solution: str | None = None  # the name that its file gives it, if that is a solution in JSON
    error: str | None = None  # why that file cannot be read
    revision: tuple[str, str] | None = None  # for baseline=git:REV, the repository and the copy of that revision

    @property
    def is_reference(self) -> bool:
        return self.builtin and self.name in OF_REFERENCE

    @property
    def can_be_typed(self) -> bool:
        """A function that was handed over in Python may have no name that a command could give."""
        is_named = ":" in self.name and self.name.rpartition(":")[2].replace(".", "_").isidentifier()
        return not self.revision and (self.builtin or bool(self.solution) or is_named)


@dataclass(frozen=True)
class HuntSettings:
    seconds: float
    failures: int  # after this many distinct ones it stops
    fix: tuple[str, ...] = ()
    min: tuple[tuple[str, float], ...] = ()
    max: tuple[tuple[str, float], ...] = ()

    def overrides(self) -> dict[str, object]:
        bounds = {
            f"hunt.{end}.{name}": value
            for end, pairs in (("min", self.min), ("max", self.max))
            for name, value in pairs
        }
        return {
            "hunt.seconds": self.seconds,
            "hunt.failures": self.failures,
            **({"hunt.fix": self.fix} if self.fix else {}),
            **bounds,
        }


@dataclass(frozen=True)
class PerfSettings:
    cache: str | None = None  # None leaves it to the backend
    graph: bool = False
    seconds: float | None = None
    timer: str | None = None

    def overrides(self) -> dict[str, object]:
        return {f"perf.{name}": value for name, value in vars(self).items() if value}


@dataclass(frozen=True)
class TrialLimit:
    seconds: float = math.inf  # after which the checks wrap up
    is_one_call: bool = False
    is_declared: bool = False  # whether its shape is the one that the user gave


@dataclass(frozen=True)
class Job:
    case: Case
    backend: BackendRef
    kernel: KernelRef
    task: str = "all"
    seed: int = 0
    options_json: str = "{}"  # text, so that a job with a list among its options can be hashed
    precision: tuple[str, ...] = ()
    skip_checks: tuple[str, ...] = ()
    rtol: tuple[tuple[str, float], ...] = ()  # for each result, and under "" for all others
    clobbers: tuple[str, ...] = ()
    grad: bool = False
    tolerate: str | None = None  # the severity of the failures that pass
    fail_fast: bool = False
    fit: int | None = None  # bytes; the shape has yet to be shrunk to that
    baseline: str | None = None
    min_speedup: float | None = None
    build: str | None = None  # the command that built the baseline's revision
    against: "Job | None" = None  # the baseline's own job, if this one is timed beside it
    perf: PerfSettings = PerfSettings()
    interpret: bool = False
    chip: Chip | None = None
    sanitize: str | None = None
    hunt: HuntSettings | None = None
    trial: TrialLimit | None = None  # if it is one of a hunt's trials
    position: int = 0  # in its sweep
    source: str | None = None  # a digest of the kernel's files

    @property
    def shape(self) -> Shape:
        return self.case.shape

    @property
    def options(self) -> dict[str, Any]:
        return {} if self.options_json == "{}" else json.loads(self.options_json)

    @property
    def is_trial(self) -> bool:
        return self.trial is not None

    @property
    def timed(self) -> bool:
        return self.task in ("all", "perf")

    @property
    def settings(self) -> dict[str, object]:
        """Gives those of the lesser keys that are set."""
        switches: dict[str, object] = {
            "interpret": self.interpret,
            "chip": self.chip and self.chip.name,
            "sanitize": self.sanitize,
            "clobbers": list(self.clobbers),
        }
        switches |= {"grad": self.grad, "tolerate": self.tolerate, "fail_fast": self.fail_fast}
        switches |= {"min_speedup": self.min_speedup, "build": self.build}
        switches |= {f"rtol.{result}".rstrip("."): share for result, share in self.rtol}
        sections = (self.hunt.overrides() if self.hunt else {}) | self.perf.overrides()
        return {key: value for key, value in switches.items() if value} | sections

    @cached_property
    def id(self) -> str:
        """Gives a digest of what runs, the same on every machine."""
        shape = self.case.shape
        case: list[object] = [self.case.name, shape.op.name, shape.dtype, shape.fields()]
        # A model's name stands for its calls, which released ids do not have.
        case += filter(
            None, [self.case.model, self.case.tp, self.case.ep if self.case.model else self.case.occurrence.calls]
        )
        how = [self.backend.name, self.kernel.name, self.task, self.seed, self.options]
        text = json.dumps([case, how, self.precision, self.skip_checks, self.baseline, self.settings], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:12]

    def command(self) -> str:
        """Writes the shell command that runs this job alone."""
        settings = {"backend": self.backend.name, "kernel": self.kernel.name}
        if self.min_speedup and self.baseline:
            is_revision = self.baseline.startswith(REVISION)
            settings["baseline"] = self.baseline.partition(" of ")[0] if is_revision else self.baseline
        settings |= {f"options.{name}": as_override(value) for name, value in self.options.items()}
        optional = {
            "precision": self.precision,
            "skip_checks": self.skip_checks,
            "seed": self.seed,
            "task": self.task != "all" and self.task,
        }
        settings |= {key: as_override(value) for key, value in optional.items() if value}
        settings |= {key: as_override(value) for key, value in self.settings.items()}
        if "baseline" not in settings:
            settings.pop("build", None)
        words = [*self.case.arguments, *(f"{key}={value}" for key, value in settings.items())]
        return shlex.join(["python", "-m", "runner", *words])


def as_override(value: object) -> str:
    """Writes a value in Hydra's override grammar, so that no text in it is evaluated."""
    if type(value) is int:
        return str(value)
    if isinstance(value, list | tuple):
        return f"[{','.join(map(as_override, value))}]"
    if isinstance(value, dict):
        keys = (re.sub(r"[][(){}:=,\\ \t]", r"\\\g<0>", str(key)) for key in value)
        return "{" + ",".join(map("{}:{}".format, keys, map(as_override, value.values()))) + "}"
    if not isinstance(value, str):
        return str(float(value)) if isinstance(value, float) else json.dumps(value)
    if value.isascii() and value.isidentifier() and value.lower() not in ("true", "false", "null", "inf", "nan"):
        return value
    # Before ${, OmegaConf reads two backslashes as one, and a single one as an escape.
    return quoted(re.sub(r"(?<!\\)(\\*)\$\{", r"\1\1\\${", value))


def unescaped(text: str) -> str:
    """Undoes the escapes that `as_override` puts before ${."""
    return re.sub(r"(?<!\\)(\\*)\1\\\$\{", r"\1${", text)


def quoted(text: str) -> str:
    from hydra.core.override_parser.types import Quote, QuotedString  # workers have no other use for Hydra

    return QuotedString(text, Quote.double).with_quotes()
