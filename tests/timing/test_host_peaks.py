import time

import pytest
import torch

from runner.timing import host_peaks


@pytest.mark.parametrize("is_busy", [True, False])
def test_peaks_of_a_busy_moment_come_from_one_thread_and_are_not_kept(is_busy, monkeypatch, tmp_path):
    threads = torch.get_num_threads()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(time, "process_time", lambda: 0 if is_busy else 1e6 * time.monotonic())
    monkeypatch.setattr(host_peaks, "_product_rate", lambda dtype: 1 / torch.get_num_threads())
    torch.set_num_threads(2)
    try:
        peaks = host_peaks.measure_host_peaks()
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(threads)
    assert peaks.tflops == dict.fromkeys(["float32", "bfloat16", "float16"], 1 if is_busy else 0.5)
    assert host_peaks.stored_host_peaks().tflops == peaks.tflops
    later = time.time() + 2 * host_peaks.SECONDS_BEFORE_REPEAT
    monkeypatch.setattr(time, "time", lambda: later)
    assert (host_peaks.stored_host_peaks() is None) == is_busy
