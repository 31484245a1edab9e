"""qwen3_b256 beside the script that people write by hand: wall time, peak memory, and the CPU kernel's speed.

Run with: python -m tests.benchmarks.headline
"""

import contextlib
import statistics
import subprocess
import sys
import tempfile
import time

import psutil

ROUNDS = 3

SET_UP = """
import time, torch
from backends.common.torch_attention import paged_decode

B, H, D, P, L = 256, 16, 128, 128, 8192
q = torch.randn(B, H, D, dtype=torch.bfloat16)
k_cache, v_cache = (torch.randn(B * L // P, P, 1, D, dtype=torch.bfloat16) for _ in range(2))
table = torch.randperm(B * L // P).view(B, -1).int()
plan = paged_decode.prepare(k_cache, table, torch.full((B,), L))
out = torch.empty_like(q)

def ours():
    paged_decode(q, k_cache, v_cache, D**-0.5, out, **plan)
"""
BY_HAND = """
expected = torch.empty(B, H, D, dtype=torch.float64)
for b in range(B):
    k, v = (cache[table[b]].view(L, D).double() for cache in (k_cache, v_cache))
    expected[b] = torch.softmax(q[b].double() @ k.T * D**-0.5, -1) @ v
ours()
assert torch.allclose(out.double(), expected, atol=1e-2, rtol=1e-2)
"""
KERNELS = """
def gather_everything():
    k, v = (cache[table].view(B, L, 1, D).transpose(1, 2) for cache in (k_cache, v_cache))
    torch.nn.functional.scaled_dot_product_attention(q[:, :, None], k, v, enable_gqa=True)

def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start

print(*(sorted(seconds(call) for _ in range(3))[1] for call in (gather_everything, ours)))
"""


def measure(*arguments):
    """Wall seconds, and the peak of the resident memory summed over the command's processes."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children(recursive=True)]))
        time.sleep(0.05)
    assert process.returncode == 0, arguments
    return time.perf_counter() - start, peak


def main():
    by_hand, ours = [], []
    for _ in range(ROUNDS):
        by_hand.append(measure("-c", SET_UP + BY_HAND))
        with tempfile.TemporaryDirectory() as out:
            ours.append(measure("-m", "runner", "+case=qwen3_b256", "task=accuracy", f"out={out}"))
    hand_seconds, our_seconds = (statistics.median(seconds for seconds, _ in runs) for runs in (by_hand, ours))
    print(f"accuracy: {our_seconds:.1f} s, by hand {hand_seconds:.1f} s: {our_seconds / hand_seconds:.2f}×")
    print(f"peak memory: {max(peak for _, peak in ours) / 2**30:.2f} GiB")
    gathered, kernel = map(float, subprocess.check_output([sys.executable, "-c", SET_UP + KERNELS]).split())
    print(f"CPU kernel: {kernel:.2f} s, gathering everything {gathered:.2f} s: {gathered / kernel:.1f}×")


if __name__ == "__main__":
    main()
