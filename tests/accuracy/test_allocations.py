"""Poison in the memory that a kernel allocates."""

import pytest
import torch

from runner.standalone.allocations import PoisonedAllocations
from tests.jobs import run_job

KERNELS = """
import torch

def packs_fp4(a, b):
    assert not torch.are_deterministic_algorithms_enabled(), "that would pick other kernels than the timed ones"
    for dtype in (torch.float4_e2m1fn_x2, torch.int4, torch.uint4, torch.bits8):
        torch.empty(4, dtype=dtype)
    return a @ b
"""


@pytest.mark.parametrize(
    "allocate",
    [
        lambda: torch.empty(3),
        lambda: torch.empty_like(torch.ones(3)),
        lambda: torch.ones(1).new_empty_strided([3], [2]),
        lambda: torch.Tensor(3),
        lambda: torch.ones(1).resize_(3)[1:],
    ],
)
def test_each_way_to_allocate_gives_nan(allocate):
    with PoisonedAllocations():
        assert allocate().isnan().all()


def test_a_packed_dtype_is_poisoned_and_no_error(write, tmp_path):
    with PoisonedAllocations():
        assert torch.empty(2, dtype=torch.float4_e2m1fn_x2).view(torch.uint8).tolist() == [255, 255]
    write("k.py", KERNELS)
    record = run_job("gemm", kernel=f"{tmp_path}/k.py:packs_fp4")
    assert record["status"] == "pass", record["reason"]
    assert record["accuracy"]["poisons"] == ["poisoned_output", "guard_bands", "guard_pages", "poisoned_allocations"]


@pytest.mark.slow
def test_it_reaches_into_a_custom_operator_and_leaves_compiled_code_as_it_is():
    @torch.library.custom_op("shape_matrix_tests::unwritten", mutates_args=("out",))
    def unwritten(out: torch.Tensor) -> None:
        out.copy_(torch.empty_like(out))

    compiled, ran = [], []

    def compiler(graph, inputs):
        compiled.append(graph)
        return lambda *arguments: ran.append(graph) or graph(*arguments)

    @torch.compile(backend=compiler)
    def in_two_graphs(x):
        return torch.compiler.disable(torch.empty_like, recursive=False)(x.sin()).cos()

    in_two_graphs(out := torch.zeros(3))
    count = len(compiled)
    with PoisonedAllocations():
        unwritten(out)
        assert out.isnan().all() and in_two_graphs(torch.zeros(3)).isnan().all()
    assert len(compiled) == count > 0 and len(ran) == 2 * count
