import os
import shutil
import subprocess
import sys

import pytest

from tests.conftest import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a repository of its own."""
    folder = tmp_path_factory.mktemp("source") / "shape-matrix"
    shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns(".git", ".venv", "outputs", "__pycache__", ".*_cache"))
    for words in ("init -q", "add -A", "-c user.name=test -c user.email=test@example.com commit -qm test"):
        subprocess.run(["git", *words.split()], cwd=folder, check=True)
    return folder


@pytest.mark.parametrize("source", ["{}", "git+file://{}"])
def test_an_installed_copy_runs_beside_a_users_own_conf_and_backends(repository, tmp_path, command, source):
    site = tmp_path / "site"
    install = ["install", "-q", "--no-deps", "--no-build-isolation", "--target", site, source.format(repository)]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    for package in ("conf", "backends"):
        (tmp_path / package).mkdir()
        (tmp_path / package / "__init__.py").write_text("raise SystemError('shadowed')")
    (tmp_path / "k.py").write_text("def f(a, b):\n    import backends\n    print(backends.__file__)\n    return a @ b")
    env = os.environ | {"PYTHONPATH": str(site)}

    result = command("-m", "+case=gemm", "kernel=default,k.py:f", env=env)
    assert result.statuses == ["pass", "pass"] and str(site) in (result.folder / result.records[1]["log"]).read_text()
    assert (site / "runner" / "core" / "fault_address.c").exists()
    script = subprocess.run(
        [site / "bin" / "shape-matrix", "list", "cases"], cwd=tmp_path, env=env, capture_output=True
    )
    assert b"qwen3_b256" in script.stdout
