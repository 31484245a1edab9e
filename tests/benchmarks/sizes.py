"""Jobs with their own reference at production sizes, beside the one-draw script that people write by hand.

    python -m tests.benchmarks.sizes [time] [growth] [plan]

Each figure is of whole processes. The script draws once, calls the kernel once, and runs the reference in float64.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import torch
import torch.nn.functional as F

HERE = "tests.benchmarks.sizes"
ROUNDS = 3


def norm_reference(x, weight):
    scale = (x.float().square().mean(-1, keepdim=True) + 1e-6).rsqrt()
    return (x.float() * scale * weight).to(x.dtype)


def norm(x, weight):
    return F.rms_norm(x.float(), weight.shape, weight.float(), 1e-6).to(x.dtype)


def norm_by_blocks(x, weight):
    """So that its own memory does not hide ours."""
    out = torch.empty_like(x)
    for rows, target in zip(x.split(64), out.split(64), strict=True):
        target.copy_(norm(rows, weight))
    return out


def product_reference(a, b):
    return a @ b


def product(a, b):
    return torch.mm(a.float(), b.float()).to(a.dtype)


def scan_reference(k, v, g):
    state = torch.zeros(k.shape[1], v.shape[1])
    for step in range(len(k)):
        state = g[step].exp() * state + k[step, :, None].float() * v[step].float()
    return state.to(k.dtype)


def scan(k, v, g):
    decay = (g.flip(0).cumsum(0).flip(0) - g).exp()
    return torch.mm(k.float().T * decay, v.float()).to(k.dtype)


def loss_reference(x, w, target):
    return F.cross_entropy((x @ w.T).float(), target, reduction="none")


def loss(x, w, target):
    return F.cross_entropy(x.float() @ w.float().T, target, reduction="none")


def inputs_of(name, times=1):
    """`times` multiplies the rows or the steps."""
    rows = times * {"norm": 4096, "product": 2048}.get(name, 1024)
    return {
        "norm": {"x": [rows, 8192], "weight": [8192]},
        "product": {"a": [rows, 2048], "b": [2048, 2048]},
        "scan": {"k": [rows, 64], "v": [rows, 64], "g": {"shape": [rows], "dtype": "float32", "low": -1, "high": 0}},
        "loss": {
            "x": [rows, 1024],
            "w": [8192, 1024],
            "target": {"shape": [rows], "dtype": "int64", "low": 0, "high": 8192},
        },
    }[name]


DTYPES = {"norm": "bfloat16", "product": "float16", "scan": "bfloat16", "loss": "bfloat16"}


def script(name):
    def drawn(spec):
        if isinstance(spec, list):
            return torch.randn(spec).to(getattr(torch, DTYPES[name]))
        return -torch.rand(spec["shape"]) if spec["low"] else torch.randint(spec["high"], spec["shape"])

    def results(function, tensors):
        leaves = [each.requires_grad_() for each in tensors if name == "loss" and each.is_floating_point()]
        out = function(*tensors)
        return [out, *(torch.autograd.grad(out.sum(), leaves) if leaves else ())]

    tensors = list(map(drawn, inputs_of(name).values()))
    wide = [each.double() if each.is_floating_point() else each for each in tensors]
    pairs = zip(results(globals()[name], tensors), results(globals()[f"{name}_reference"], wide), strict=True)
    assert all(torch.allclose(found.double(), wanted.double(), 2e-2, 2e-2) for found, wanted in pairs)


def measured(*arguments):
    """Gives the seconds, and the peak memory of the largest process."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        time.sleep(0.05)
        try:
            peak = max(peak, *(each.memory_info().rss for each in [process, *process.children(recursive=True)]))
        except psutil.Error:
            continue
    assert process.returncode == 0, arguments
    return time.perf_counter() - start, peak


def job(name, times=1, kernel=None):
    """Gives the same, and the bytes of the case's tensors."""
    from runner.store.results import read_records  # not at the top, or the script would pay for this import

    with tempfile.TemporaryDirectory() as folder:
        case = {"reference": f"{HERE}:{name}_reference", "dtype": DTYPES[name], "inputs": inputs_of(name, times)}
        Path(folder, "case.yaml").write_text(json.dumps(case))
        words = f"+case={folder}/case.yaml", f"kernel={HERE}:{kernel or name}", f"grad={name == 'loss'}"
        figures = measured("-m", "runner", *words, "task=accuracy", f"out={folder}/run")
        [record] = read_records(Path(folder, "run"))
    return *figures, sum(each.bytes for each in record.plan.tensors.values())


def times():
    for name in DTYPES:
        pairs = [(job(name)[0], measured("-m", HERE, "script", name)[0]) for _ in range(ROUNDS)]
        ours, theirs = (sorted(each)[ROUNDS // 2] for each in zip(*pairs, strict=True))
        print(f"{name}: {ours:.1f} s, the script {theirs:.1f} s: {ours / theirs:.1f}×", flush=True)


def growth():
    for name in DTYPES:
        runs = [job(name, times, "norm_by_blocks" if name == "norm" else None) for times in (1, 10)]
        shares = ", ".join(f"{peak / 2**30:.2f} GiB of {3 * size / 2**30 + 1:.2f}" for _, peak, size in runs)
        print(f"{name}, ten times as large: {runs[1][0] / runs[0][0]:.1f}× the time; memory {shares}", flush=True)


def plan():
    sizes = {"tokens": 4096, "hidden": 7168, "intermediate": 2048, "num_experts": 256, "top_k": 8}
    with tempfile.TemporaryDirectory() as out:
        words = [f"case.{name}={size}" for name, size in sizes.items()]
        seconds, peak = measured("-m", "runner", "+case=fused_moe", *words, "task=plan", f"out={out}")
    print(
        f"a plan of fused_moe: {seconds / measured('-c', 'import torch')[0]:.1f}× import torch, {peak / 2**30:.2f} GiB"
    )


if __name__ == "__main__":
    if sys.argv[1:2] == ["script"]:
        script(sys.argv[2])
    else:
        for part in sys.argv[1:] or ("time", "growth", "plan"):
            {"time": times, "growth": growth, "plan": plan}[part]()
