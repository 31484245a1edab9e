import importlib.util
from functools import partial

import pytest
import torch

from tests.conformance import BackendConformance


class TestCpu(BackendConformance):
    timer = "wall_clock"
    has_own_memory = False

    @pytest.fixture
    def run(self, cli):
        return cli


class TestCudaStandIn(BackendConformance):
    @pytest.fixture
    def run(self, on_stand_in):
        return partial(on_stand_in, "cuda")


class TestAscendStandIn(BackendConformance):
    @pytest.fixture
    def run(self, on_stand_in):
        return partial(on_stand_in, "ascend")


@pytest.mark.hardware
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
class TestCudaHardware(BackendConformance):
    @pytest.fixture
    def run(self, cli):
        return partial(cli, "backend=cuda")


@pytest.mark.hardware
@pytest.mark.skipif(not importlib.util.find_spec("torch_npu"), reason="needs an Ascend NPU")
class TestAscendHardware(BackendConformance):
    @pytest.fixture
    def run(self, cli):
        return partial(cli, "backend=ascend")

    def test_the_vendors_operators_pass(self, run):
        result = run("+suite=smoke")
        assert result.status == 0, result.out
