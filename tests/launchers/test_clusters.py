"""Real Slurm and Ray, each in a network namespace that has only loopback."""

import importlib.util
import shutil
import subprocess
import tempfile

import pytest

from tests.conftest import ROOT

pytestmark = pytest.mark.cluster

UNSHARE = ["unshare", "--net", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]
NEEDS = {"slurm": ("submitit", "slurmctld", "slurmd", "sbatch", "munged", "ip"), "ray": ("ray", "ip")}
LAUNCHERS = {
    "slurm": ["hydra/launcher=submitit_slurm"],
    "ray": [
        "hydra/launcher=ray",
        "+hydra.launcher.ray.init.include_dashboard=false",
        "+hydra.launcher.ray.init._node_ip_address=127.0.0.1",
        "+hydra.launcher.ray.init.object_store_memory=100000000",
        "+hydra.launcher.ray.remote.max_retries=0",
    ],
}
KERNEL = """
import ctypes, os, signal, psutil

def gemm(a, b):
    if len(b) == 3:
        ctypes.string_at(8)
    if len(b) == 8 and os.path.exists("node goes down"):
        os.remove("node goes down")
        psutil.Process().parent().parent().kill()
        signal.pause()
    return a @ b * (1 + (len(b) == 5))
"""
SWEEP = ["-m", "+case=gemm", "case.m=4", "case.n=4", "case.k=range(1,13)", "kernel=k.py:gemm", "task=accuracy"]


@pytest.fixture(params=LAUNCHERS)
def on_cluster(request, command):
    module, *programs = NEEDS[request.param]
    missing = [name for name in programs if not shutil.which(name)]
    if not importlib.util.find_spec(module):
        missing.append(module)
    if missing:
        pytest.skip(f"needs {', '.join(missing)}")
    if not shutil.which("unshare") or subprocess.run([*UNSHARE, "true"], capture_output=True).returncode:
        pytest.skip("needs the right to make a network namespace, as root has")

    def run(*words):
        with tempfile.TemporaryDirectory() as state:  # short, as it holds sockets
            prefix = [*UNSHARE, ROOT / "tests" / "cluster.sh", request.param, state]
            return command(*LAUNCHERS[request.param], *words, prefix=prefix)

    return run


def test_a_lost_batch_is_reported_and_a_resumed_run_ends_as_a_local_one_does(on_cluster, cli, tmp_path):
    (tmp_path / "k.py").write_text(KERNEL)
    local = cli(*SWEEP, "out=local")
    (tmp_path / "node goes down").touch()

    first = on_cluster(*SWEEP, "out=run")
    assert "12 jobs in 2 batches" in first.err and "batch 1 was lost, with 3 of its 6 jobs" in first.err, first.err
    assert first.status == 1 and len(first.records) == 9 and "out=run resume=true" in first.err

    resumed = on_cluster(*SWEEP, "out=run", "resume=true")
    assert "Sending 3 jobs in 1 batch" in resumed.err and len(resumed.records) == 12, resumed.err
    assert resumed.statuses.count("crash") == 1 and resumed.out == local.out.replace("local/", "run/")
    assert "in gemm" in (resumed.folder / resumed.latest[2]["log"]).read_text()
