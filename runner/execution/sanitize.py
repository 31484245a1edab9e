"""Runs a job's kernel again in a process of its own, under the backend's sanitizer."""

import pickle
import sys
import tempfile

import torch

from runner.core.backend import load_backend
from runner.core.errors import Unavailable
from runner.core.job import Job
from runner.core.process_state import AT_IMPORT
from runner.execution.executor import Executor
from runner.harness.input_set import InputSet
from runner.harness.master_inputs import MasterInputs
from runner.harness.terms import Terms, arithmetic_for
from runner.ops.draw import RANDOM, empty_tensors
from runner.standalone.backward_call import BackwardCall

_BOOTSTRAP = (
    "import sys; sys.path[:] = sys.argv[2:]; from runner.execution.sanitize import call_once; call_once(sys.argv[1])"
)


def sanitize(job: Job) -> list[str] | str:
    """Gives the findings, or why there are none to be had."""
    assert job.sanitize is not None
    try:
        sanitizer = load_backend(job.backend).sanitizer(job.sanitize)
        if sanitizer is None:
            return f"The {job.backend.name} backend has no sanitizer."
        with tempfile.NamedTemporaryFile() as file:
            pickle.dump(job, file)
            file.flush()
            return sanitizer.run([sys.executable, "-c", _BOOTSTRAP, file.name, *sys.path])
    except Unavailable as error:
        return f"{error}."


def call_once(job_file: str) -> None:
    """Calls with bare tensors: guard bands would hide an overrun from the tool, and poison an unwritten element."""
    with open(job_file, "rb") as file:
        job: Job = pickle.load(file)
    executor = Executor()
    backend = executor.open(job.backend)
    problem, kernel = executor.load(job, executor.build(job))
    terms = Terms(arithmetic_for(problem), job.seed, frozenset(job.skip_checks))
    master = MasterInputs(problem, terms, executor.crash_context)
    master.draw(InputSet(problem, RANDOM, 1, terms.arithmetic))
    tensors = {name: tensor.to(backend.device) for name, tensor in master.tensors.items()}
    tensors |= empty_tensors({name: problem.layout.outputs[name] for name in kernel.buffers}, backend.device)

    def scratch(nbytes: int, name: str | None = None) -> torch.Tensor:
        return torch.empty(nbytes, dtype=torch.uint8, device=backend.device)

    offered = {**kernel.offered(job.precision), **problem.calling.arguments, **tensors, "scratch": scratch}
    with AT_IMPORT.active():
        if job.grad:
            BackwardCall(kernel, backend.vjp)(offered, {})
        else:
            kernel.main.function(**kernel.arguments(offered))
    backend.synchronize()
