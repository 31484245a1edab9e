import importlib.util

import pytest
import torch

from runner.conformance import BackendConformance, OpConformance
from tests.jobs import OPS
from tests.standins import LIBRARIES

pytestmark = pytest.mark.slow


class TestCpu(BackendConformance):
    backend, timer, has_own_memory = "cpu", "wall_clock", False


class OnStandIn(BackendConformance):
    @pytest.fixture(autouse=True)
    def stand_in(self, stand_in_config, monkeypatch):
        monkeypatch.syspath_prepend(LIBRARIES)
        self.config_dir = stand_in_config


class TestCudaStandIn(OnStandIn):
    backend = "cuda"


class TestAscendStandIn(OnStandIn):
    backend = "ascend"


@pytest.mark.hardware
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
class TestCudaHardware(BackendConformance):
    backend = "cuda"


@pytest.mark.hardware
@pytest.mark.skipif(not importlib.util.find_spec("torch_npu"), reason="needs an Ascend NPU")
class TestAscendHardware(BackendConformance):
    backend = "ascend"

    def test_the_vendors_operators_pass(self):
        assert {record["status"] for record in self._run(suite="smoke")} <= {"pass", "unsupported"}


class TestBundledOps(OpConformance):
    @pytest.fixture(autouse=True, params=OPS)
    def each_op(self, request):
        self.case = request.param
