from pathlib import Path

from runner.conformance import BackendConformance, OpConformance


class TestSingleThread(BackendConformance):
    backend, config_dir = "single_thread", Path(__file__).parent
    timer, has_own_memory = "wall_clock", False


class TestRmsNorm(OpConformance):
    case, config_dir = "rms_norm", Path(__file__).parent
