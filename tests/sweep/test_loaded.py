"""A resumed run keeps a record only while everything that its job loaded is unchanged."""

import hashlib
import shutil
import subprocess

import pytest

from tests.conftest import ROOT, environment

pytestmark = pytest.mark.slow

WORDS = ["-m", "+case=gemm", "case.m=4", "case.n=4", "case.k=2,3", "task=accuracy", "out=run", "resume=true"]
KERNEL = """
import ctypes, functools, os, pathlib, subprocess, tempfile, torch

@functools.cache
def factor():
    {}

def gemm(a, b):
    return a @ b * factor()
"""


@pytest.fixture
def resume(cli, write, tmp_path):
    def resume(body, *words):
        write("k.py", KERNEL.format(body))
        return cli(*WORDS, "kernel=k.py:gemm", *words, env=environment(tmp_path / "site"))

    return resume


@pytest.fixture
def set_factor(write, tmp_path):
    """In every kind of file."""

    def set_factor(factor):
        write("late.py", source := f"FACTOR = {factor}")
        write("factor.txt", str(factor))
        write("site/mine/__init__.py", source)
        digest = hashlib.sha256(source.encode()).hexdigest()
        shutil.rmtree(tmp_path / "site/mine-1.dist-info", ignore_errors=True)
        write("site/mine-1.dist-info/RECORD", f"mine/__init__.py,sha256={digest},10\n")
        write("inner.c", f"int inner() {{ return {factor}; }}")
        write("outer.c", "int inner(); int outer() { return inner(); }")
        for words in ("inner.c -o libinner.so", "outer.c -o outer.so -L. -linner -Wl,-rpath,$ORIGIN"):
            subprocess.run(["cc", "-shared", "-fPIC", *words.split()], cwd=tmp_path, check=True)

    return set_factor


@pytest.mark.parametrize(
    ("body", "changed"),
    [
        ("import late; return late.FACTOR", "late.py"),
        ("return int(open('factor.txt').read())", "factor.txt"),
        ("import mine; return mine.FACTOR", "the package mine"),
        ("return ctypes.CDLL('./libinner.so').inner()", "libinner.so"),
        ("torch.ops.load_library('outer.so'); return ctypes.CDLL('libinner.so').inner()", "libinner.so"),
    ],
    ids=["late import", "data", "package", "ctypes", "a library's library"],
)
def test_a_change_reruns_the_jobs_of_a_warm_worker(resume, set_factor, body, changed):
    set_factor(1)
    assert resume(body).statuses == ["pass", "pass"]
    set_factor(1)
    assert len(resume(body).records) == 2
    set_factor(2)
    again = resume(body)
    assert again.statuses == ["fail", "fail"] and f"2 loaded {changed}, which has changed" in again.err


def test_a_job_that_crashed_is_covered(resume, set_factor):
    body = "return 1 if ctypes.CDLL('./outer.so').outer() == 1 else ctypes.string_at(8)"
    set_factor(2)
    assert resume(body).statuses == ["crash", "crash"]
    set_factor(1)
    assert resume(body).statuses == ["pass", "pass"]


def test_a_file_that_was_missing_is_covered(resume, write):
    body = "return int(open('factor.txt').read())"
    assert resume(body).statuses == ["error", "error"]
    write("factor.txt", "1")
    assert resume(body).statuses == ["pass", "pass"]


def test_a_hunt_is_covered(resume, write):
    words = [
        "return int(open('factor.txt').read())",
        "case.k=2",
        "task=hunt",
        "hunt.seconds=2",
        "hunt.fix=[n,k,out_dtype]",
        "hunt.max.m=4",
    ]
    write("factor.txt", "1")
    assert resume(*words).statuses == ["pass"] and len(resume(*words).records) == 1
    write("factor.txt", "2")
    assert resume(*words).statuses == ["fail"]


def test_what_a_kernel_writes_itself_forces_no_rerun(resume, write, tmp_path):
    body = (
        "tuned = pathlib.Path('tuned'); tuned.write_text(tuned.read_text() + '.'); open('/proc/uptime').read(); "
        "open('run/results.jsonl').read(); subprocess.run('date +%N > made', shell=True); open('made').read(); return 1"
    )
    write("tuned", "")
    assert resume(body).statuses == ["pass", "pass"]
    for name in ("tuned", "made"):
        (tmp_path / name).unlink()
    assert len(resume(body).records) == 2


def test_the_files_that_define_the_op_are_covered(cli, write):
    text = (ROOT / "conf/op/softmax.yaml").read_text()
    for about, count in (("One.", 1), ("One.", 1), ("Two.", 2)):
        write("conf/op/mine.yaml", text.replace("The softmax of each row.", about))
        result = cli("--config-dir", "conf", "+case=mine", "task=accuracy", "out=run", "resume=true")
        assert len(result.records) == count, result.err


def test_a_job_whose_list_is_lost_runs_again(resume):
    shutil.rmtree(resume("return 1").folder / "loaded")
    assert len(resume("return 1").records) == 4


def test_jobs_share_their_lists(resume):
    result = resume("return 1", "case.k=range(1,13)")
    assert len({record["loaded"] for record in result.records}) <= 2


@pytest.mark.parametrize(
    "start", ["subprocess.check_call(words.split())", "os.system(words)", "ctypes.CDLL(None).system(words.encode())"]
)
def test_a_job_that_started_a_compiler_runs_again_as_its_headers_are_unknown(resume, write, start):
    body = f"words = 'cc -shared -fPIC scale.c -o built.so'; {start}; return ctypes.CDLL('./built.so').factor()"
    write("scale.c", '#include "scale.h"\nint factor() { return FACTOR; }')
    write("scale.h", "#define FACTOR 1")
    assert resume(body).statuses == ["pass", "pass"]
    write("scale.h", "#define FACTOR 3")
    again = resume(body)
    assert again.statuses == ["fail", "fail"] and "whose sources cannot be known" in again.err
