"""Runs a job's kernel again in a process of its own, under the backend's sanitizer."""

import pickle
import sys
import tempfile

import torch

from runner.core.backend import load_backend
from runner.core.backward_call import BackwardCall
from runner.core.errors import Unavailable
from runner.core.job import Job
from runner.core.kernel import offered_by
from runner.core.process_state import AT_IMPORT
from runner.inputs.draw import RANDOM, torch_dtype
from runner.inputs.host_inputs import HostInputs, InputSet
from runner.numerics.formats import Arithmetic
from runner.tasks.execute import Executor

_BOOTSTRAP = (
    "import sys; sys.path[:] = sys.argv[2:]; from runner.tasks.sanitize import call_once; call_once(sys.argv[1])"
)


def sanitize(job: Job) -> list[str] | str:
    """The findings, or why there are none to be had."""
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
    """With bare tensors: guard bands would hide an overrun from the tool, and poison an unwritten element."""
    with open(job_file, "rb") as file:
        job: Job = pickle.load(file)
    executor = Executor()
    job = executor.observed(job)
    shape = job.shape
    backend, kernel = executor.load(job)
    host = HostInputs(job, executor.crash_context)
    host.draw(InputSet(shape, RANDOM, 1, Arithmetic.of(shape.dtype, shape.result_dtype)))
    tensors = {name: tensor.to(backend.device) for name, tensor in host.tensors.items()}
    for name in kernel.buffers:
        spec = shape.outputs()[name]
        tensors[name] = torch.empty(spec.dims, dtype=torch_dtype(spec), device=backend.device)

    def scratch(nbytes: int, name: str | None = None) -> torch.Tensor:
        return torch.empty(nbytes, dtype=torch.uint8, device=backend.device)

    offered = offered_by(job) | shape.settings() | tensors | {"scratch": scratch}
    with AT_IMPORT.active():
        if job.grad:
            BackwardCall(kernel, backend.vjp)(offered, {})
        else:
            kernel.main.function(**kernel.arguments(offered))
    backend.synchronize()
