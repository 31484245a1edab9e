"""Every key of the command line, declared once. Its default, its check, `--help` and the manual all come from here."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import partial
from pathlib import Path
from typing import Any

from runner.core.checks import CHECKS, NOT_WAIVABLE
from runner.core.errors import UsageError
from runner.core.job import SANITIZERS, TASKS
from runner.core.record import NOT_RUN, RED
from runner.numerics.formats import PRECISIONS
from runner.reading.values import boolean, listed, number, one_of, positive, some_of, whole_number

# (the key's name, a value that is not None) → the checked value.
Read = Callable[[str, Any], Any]


class KeyScope(Enum):
    """The values are the headings of `--help`."""

    CHOICE = "What to run"
    JOB = "How each job is run"
    RUN = "The whole run; these cannot be swept"


@dataclass(frozen=True)
class Key:
    name: str  # with a dot, if it is in a section
    scope: KeyScope
    spelling: str  # of its values, for the help
    about: str
    default: Any = None
    read: Read = lambda name, value: value  # a name of something is checked when that is looked up
    is_path: bool = False  # if so, it is taken as typed
    is_in_suites: bool = False  # whether a suite file may set or sweep it
    is_swept_by_list: bool = False  # from Python; for any other key, a list is one value


def _choice(choices: Sequence[str], called: str | None = None) -> Read:
    return lambda name, value: one_of(called or name, value, choices) if value else None


def _choices(choices: Sequence[str], called: str) -> Read:
    return lambda name, value: some_of(called, value, choices)


def _names(name: str, value: Any) -> tuple[str, ...]:
    return tuple(map(str, listed(value)))


def _waivers(name: str, value: Any) -> tuple[str, ...]:
    checks = some_of("check", value, tuple(CHECKS))
    if refused := [check for check in checks if check in NOT_WAIVABLE]:
        raise UsageError(f"the check {refused[0]} cannot be waived. To accept a failure, list it in known=FILE.")
    return checks


def _byte_count(name: str, value: Any) -> int:
    match = re.fullmatch(r"(\d{1,15}\.?\d{0,9}) *(?:([kmgt])(i?))?b?", str(value).strip().lower())
    if not match or not float(match[1]):
        raise UsageError(f"{name} must be an amount of memory, such as 64MiB or 2GB, not '{value}'.")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))


def _bounds(name: str, value: Any) -> tuple[tuple[str, float], ...]:
    if not isinstance(value, dict):
        raise UsageError(f"{name} takes fields, as in {name}.FIELD=64.")
    return tuple((str(field), number(f"{name}.{field}", bound)) for field, bound in value.items())


def _shares(name: str, value: Any) -> tuple[tuple[str, float], ...]:
    given = value if isinstance(value, dict) else {"": value}
    shares = {str(result): number(name, share) for result, share in given.items() if share is not None}
    if not all(0 < share < 1 for share in shares.values()):
        raise UsageError(f"{name} must be above 0 and below 1, at which zeros would pass.")
    return tuple(sorted(shares.items()))


def _path(name: str, value: Any) -> Path | None:
    return Path(os.path.expanduser(str(value))) if value else None


def _devices(name: str, value: Any) -> tuple[int, ...] | str:
    if str(value).lower() == "all":
        return "all"
    devices = tuple(whole_number("each of devices", each, 0) for each in listed(value))
    if not devices or len(set(devices)) < len(devices):
        raise UsageError("devices must be all, or list each device once, as in devices=[0,1].")
    return devices


def _shard(name: str, value: Any) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", str(value))
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UsageError(f"shard must be K/N, with K from 1 to N, not {value}.")
    return int(match[1]), int(match[2])


_size, _count = partial(whole_number, minimum=1), partial(whole_number, minimum=0)
_what = partial(Key, is_swept_by_list=True, is_in_suites=True)
CHOICE, JOB, RUN = KeyScope

TABLE = (
    Key(
        "case",
        CHOICE,
        "NAME|FILE",
        "One op at one shape: a YAML file, or a benchmark's problem. `case.FIELD=VALUE` changes a field",
        is_path=True,
        is_swept_by_list=True,
    ),
    Key(
        "suite",
        CHOICE,
        "NAME|FILE|FOLDER",
        "Many cases: YAML, a sheet, a profiler's trace, or a benchmark's problems",
        is_path=True,
        is_swept_by_list=True,
    ),
    _what(
        "model",
        CHOICE,
        "NAME|config.json|hf:ORG/NAME",
        "Sets a case's heads and sizes. With `+suite=model`, gives all of the model's ops",
        is_path=True,
    ),
    _what("tp", CHOICE, "N", "Splits the model's heads and widths over so many devices", read=_size),
    _what("ep", CHOICE, "N", "Splits the model's experts over so many devices", read=_size),
    Key("ignore_columns", CHOICE, "[NAME,...]|unknown", "Columns of a sheet that are no fields", [], _names),
    _what("dtype", CHOICE, "bf16|fp16|fp32", "Replaces each case's dtype"),
    _what("backend", CHOICE, "cpu|cuda|rocm|ascend|jax|tpu", "Where the kernel runs", "cpu"),
    _what(
        "kernel",
        CHOICE,
        "NAME|FILE.py:FUNCTION|SOLUTION|FOLDER",
        "The kernel to check and time",
        "default",
        is_path=True,
    ),
    Key(
        "kernel_op",
        CHOICE,
        "OP|[OP,...]",
        "The ops that `kernel=` is for. Other cases get the baseline, or the default kernel",
    ),
    _what("baseline", CHOICE, "KERNEL|git:REVISION", "A kernel that is timed by turns with yours", is_path=True),
    Key(
        "options",
        CHOICE,
        "{NAME:VALUE}",
        "Further arguments for whichever kernel names them, also as `options.NAME=VALUE`",
        {},
    ),
    _what(
        "task",
        JOB,
        "|".join(TASKS),
        "Check and time; only check; time after one check; run nothing; or search for failing shapes",
        "all",
        lambda name, value: one_of(name, value, TASKS),
    ),
    _what("seed", JOB, "N", "Chooses the input values", 0, _count),
    Key("grad", JOB, "true", "Also checks and times the backward pass", False, boolean, is_in_suites=True),
    Key(
        "precision",
        JOB,
        "[NAME,...]",
        f"Declares lower precision inside the kernel: {', '.join(PRECISIONS)}",
        [],
        _choices(PRECISIONS, "precision"),
        is_in_suites=True,
    ),
    Key("skip_checks", JOB, "[CHECK,...]", "Waives these checks", [], _waivers, is_in_suites=True),
    Key(
        "rtol",
        JOB,
        "1e-3",
        "Widens the budget to this share of an element or of its row's RMS. For one result, give `rtol.RESULT=`",
        {},
        _shares,
        is_in_suites=True,
    ),
    Key(
        "tolerate",
        JOB,
        "edge",
        "Passes a kernel that fails only on extreme values or poisoned padding",
        read=_choice(("edge",), "severity to tolerate"),
        is_in_suites=True,
    ),
    Key("fail_fast", JOB, "true", "Ends each job at its first failure", False, boolean),
    Key(
        "clobbers",
        JOB,
        "[INPUT,...]",
        "Inputs that the kernel may overwrite. `grad` stands for the upstream gradients",
        [],
        lambda name, value: tuple(sorted(_names(name, value))),
        is_in_suites=True,
    ),
    Key("fit", JOB, "64MiB", "Shrinks each case until its tensors take no more", read=_byte_count, is_in_suites=True),
    Key(
        "interpret",
        JOB,
        "true",
        "Runs Triton and Pallas kernels in their interpreters, and times nothing",
        False,
        boolean,
    ),
    _what(
        "chip",
        JOB,
        "h100|mi300x|910b3|v5e|...",
        "Also compiles Triton and Pallas kernels for this chip, which need not be there. With `task=plan`, only that",
    ),
    Key(
        "sanitize",
        JOB,
        "|".join(SANITIZERS),
        "Runs the kernel once more, under compute-sanitizer",
        read=_choice(SANITIZERS, "sanitizer"),
    ),
    Key(
        "min_speedup",
        JOB,
        "0.95",
        "Fails a kernel whose speed-up over the baseline is lower",
        read=positive,
        is_in_suites=True,
    ),
    Key(
        "build",
        JOB,
        "COMMAND",
        "With `baseline=git:REVISION`, a shell command that is run once in the copy of that revision",
        read=lambda name, value: str(value),
        is_path=True,
    ),
    Key("hunt.seconds", JOB, "N", "How long a hunt searches", 60, positive),
    Key("hunt.failures", JOB, "N", "A hunt stops after so many distinct failures", 5, _size),
    Key("hunt.fix", JOB, "[FIELD,...]", "Fields that a hunt leaves as they are", [], _names),
    Key("hunt.min", JOB, "{FIELD:N}", "The smallest values that a hunt tries, also as `hunt.min.FIELD=N`", {}, _bounds),
    Key("hunt.max", JOB, "{FIELD:N}", "The largest values that a hunt tries, also as `hunt.max.FIELD=N`", {}, _bounds),
    Key(
        "perf.cache",
        JOB,
        "cold|warm",
        "Whether the cache is flushed before each timed call. Each backend has its own default",
        read=_choice(("cold", "warm")),
    ),
    Key("perf.graph", JOB, "true", "Times replays of a captured graph", False, boolean),
    Key("perf.seconds", JOB, "N", "How long each kernel is timed", read=positive),
    Key(
        "perf.timer",
        JOB,
        "profiler",
        "Takes the device's own kernel times, without the launches",
        read=_choice(("profiler",)),
    ),
    Key("known", RUN, "FILE", "Failures that do not fail the run", read=_path, is_path=True),
    Key("out", RUN, "FOLDER", "Where the records go, if not in a new folder under `outputs`", read=_path, is_path=True),
    Key(
        "timeout",
        RUN,
        "SECONDS",
        "After this long in the kernel, a job counts as hung. It is 600, or adapts in a hunt",
        read=positive,
    ),
    Key("workers", RUN, "N", "How many untimed jobs run at once", read=_size),
    Key("strict", RUN, "true", "Fails the run if any job was unsupported or unavailable", False, boolean),
    Key("devices", RUN, "all|[0,1]", "Spreads the jobs over these devices", read=_devices),
    Key("resume", RUN, "true", "Runs only the jobs that `out=` lacks, or whose sources have changed", False, boolean),
    Key(
        "retry",
        RUN,
        "[STATUS,...]",
        "Resumes, and also runs again the jobs with these statuses",
        [],
        _choices((*RED, *NOT_RUN), "status to retry"),
    ),
    Key("shard", RUN, "K/N", "Runs the Kth of N parts", read=_shard),
    Key(
        "batches",
        RUN,
        "N",
        "With `hydra/launcher=submitit_slurm` or `ray`, the number of the cluster's jobs",
        read=_size,
    ),
    Key("max_jobs", RUN, "N", "A larger sweep is refused", 1_000_000, _size),
    Key("peaks.chip", RUN, "NAME", "The chip whose peak rates the roofline uses, if not the device's own"),
    Key("peaks.tflops", RUN, "N", "Replaces that chip's compute rate", read=positive),
    Key("peaks.gb_per_s", RUN, "N", "Replaces that chip's memory bandwidth", read=positive),
)
KEYS = {key.name: key for key in TABLE}
SECTIONS = tuple(dict.fromkeys(name.partition(".")[0] for name in KEYS if "." in name))
RUN_KEYS = tuple(dict.fromkeys(key.name.partition(".")[0] for key in TABLE if key.scope is RUN))
SUITE_KEYS = tuple(key.name for key in TABLE if key.is_in_suites)


def _defaults() -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key in TABLE:
        section, _, name = key.name.rpartition(".")
        (found.setdefault(section, {}) if section else found)[name] = key.default
    return found


DEFAULTS = _defaults()


def value_of(point: dict[str, Any], name: str) -> Any:
    """Gives the checked value of one key at a point of a sweep."""
    section, _, last = name.rpartition(".")
    given = (point[section] if section else point)[last]
    given = KEYS[name].default if given is None else given
    return None if given is None else KEYS[name].read(name, given)


def values_of(point: dict[str, Any], scope: KeyScope, section: str = "") -> dict[str, Any]:
    """Gives the checked values of a scope's keys in one section, or of those in none."""
    keys = [key for key in TABLE if key.scope is scope and key.name.rpartition(".")[0] == section]
    return {key.name.rpartition(".")[2]: value_of(point, key.name) for key in keys}
