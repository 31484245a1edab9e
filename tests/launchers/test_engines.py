"""Launchers that need no cluster: submitit's local one, and Hydra's basic one in place of any other."""

import pytest

KERNEL = "import os\n\ndef gemm(a, b):\n    return a @ b * int(os.environ['FACTOR'])\n"


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["basic", pytest.param("submitit_local", marks=pytest.mark.extra("submitit"))])
def test_batches_run_with_the_variables_that_hydra_sets(command, write, launcher):
    write("k.py", KERNEL)
    words = ["-m", "+case=gemm", "case.m=1,2", "kernel=k.py:gemm", "task=accuracy", "batches=1"]
    result = command(*words, f"hydra/launcher={launcher}", "+hydra.job.env_set.FACTOR=1")
    assert result.statuses == ["pass", "pass"] and all(record["batch"] for record in result.records), result.err
