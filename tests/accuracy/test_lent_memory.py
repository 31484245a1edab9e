"""Large inputs have no second copy. Here every input counts as large."""

import pytest

from runner.harness.input_memory import InputMemory
from tests.jobs import run_job

KERNELS = """
import torch

def right(a, b):
    return a @ b

def swaps_two_elements(a, b):
    out = a @ b
    b.data[0, :2] = b[0, :2].flip(0)
    return out

def zeroes_its_input(a, b):
    return a @ b.data.zero_()

seen = {}

def remembers_by_version(a, b):
    return a @ seen.setdefault((id(b), b._version), (b, b.clone()))[1]

def remembers_by_address(a, b):
    return a @ seen.setdefault(b.data_ptr(), b.clone())
"""


@pytest.mark.parametrize(
    ("kernel", "checks"),
    [
        ("right", set()),
        ("swaps_two_elements", {"inputs_unchanged"}),
        ("zeroes_its_input", {"inputs_unchanged", "random"}),
        ("remembers_by_version", set()),
        ("remembers_by_address", {"fresh_values"}),
    ],
)
@pytest.mark.parametrize("m", [3, 32], ids=["only b is lent", "a is taken back at half the size"])
def test_the_verdict_is_the_same_as_with_a_copy(kernel, checks, m, tmp_path, monkeypatch):
    (file := tmp_path / f"lent_{kernel}_{m}.py").write_text(KERNELS)

    def failed():
        record = run_job("gemm", {"m": m, "n": 64, "k": 64}, kernel=f"{file}:{kernel}", dtype="fp32")
        return set(record["accuracy"]["failed_checks"])

    lent, use_kernels_buffer = [], InputMemory.use_kernels_buffer
    with monkeypatch.context() as change:
        change.setattr("runner.harness.input_memory.SMALLEST_LENT_BYTES", 1)
        change.setattr(
            InputMemory, "use_kernels_buffer", lambda *given: lent.append(given[1]) or use_kernels_buffer(*given)
        )
        without_copy = failed()
    assert lent == (["b"] if m == 3 else ["a", "b"])
    assert without_copy >= checks and bool(without_copy) == bool(checks)
    assert kernel == "remembers_by_address" or without_copy == failed()
