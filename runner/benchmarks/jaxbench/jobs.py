"""Makes jobs of a folder in JAXBench's format.

A workload makes its own inputs, so its op has only a config's number.
"""

import json
import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from runner.benchmarks.code import files_in
from runner.core.errors import UsageError
from runner.core.job import BackendRef, Case, Job, KernelRef
from runner.opspec.code import Code
from runner.opspec.fields import COMMON_FIELDS, Count, Dtype, Field
from runner.opspec.op import Op
from runner.opspec.shape import Shape

OP = Op(
    name="jaxbench",
    digest="jaxbench",
    fields=COMMON_FIELDS | {"dtype": Field(Dtype, "bfloat16"), "config": Field(Count, 0)},
    code=Code(),
)
OPTIMIZED = "optimized"


def workload_jobs(folder: Path, against: Path | None, backend: BackendRef, interpret: bool) -> Iterator[Job]:
    """Yields one for each workload. Only a worker can tell which configs it has."""
    originals = list(files_in(folder, "baseline.py"))
    if not originals:
        raise UsageError(f"there is no baseline.py in or under {folder}.")
    if against and not any(against.rglob("reference.py")):
        raise UsageError(f"there is no reference.py in or under {against}.")
    for original in originals:
        within = original.parent.relative_to(folder)
        name = within.as_posix() if within.parts else folder.resolve().name
        options = {}
        if against:
            alone = not within.parts and (against / "reference.py").is_file()
            options["against"] = str((against if alone else against / name).absolute())
        job = Job(
            Case(name, Shape(OP, {})),
            backend,
            KernelRef("workload", f"{original.absolute()}:workload"),
            task="accuracy" if against else "perf",
            options_json=json.dumps(options),
            interpret=interpret,
        )
        yield job
        # These are Pallas TPU kernels, which nothing else can run.
        optimized = original.absolute().with_name(f"{OPTIMIZED}.py")
        if optimized.is_file() and not against and (interpret or backend.name == "tpu"):
            yield replace(job, kernel=KernelRef(OPTIMIZED, f"{optimized}:workload"))


def config_job(job: Job, index: int, name: str) -> Job:
    return replace(
        job, case=Case(f"{job.case.name}[{name}]" if name else job.case.name, job.shape.changed(config=index))
    )


def rerun_command(job: Job) -> str:
    words = ["jaxbench", str(Path(str(job.kernel.target)).parent), "--backend", job.backend.name]
    words += ["--against", job.options["against"]] if job.options else []
    words += ["--interpret"] if job.interpret else []
    return shlex.join(["python", "-m", "runner", *words])
