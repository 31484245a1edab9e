import json
import random
import signal
import subprocess
import sys
import time

import pytest

from tests.conftest import environment
from tests.workers.test_isolation import eventually

pytestmark = pytest.mark.slow

MIXED = """
import ctypes, os, time
from helper import FACTOR

def gemm(a, b):
    kind = b.shape[0] % 10 if not os.path.exists("mended") else 0
    if kind == 3: ctypes.string_at(8)
    if kind == 5: return -a @ b
    if b.shape[0] == 17: time.sleep(600)
    return a @ b * FACTOR
"""


def sweep_of(sizes, *words):
    return ["-m", "+case=gemm", "case.m=4", "case.n=4", f"case.k={sizes}", "kernel=k.py:gemm", "task=accuracy", *words]


@pytest.fixture(autouse=True)
def kernel(tmp_path):
    (tmp_path / "k.py").write_text(MIXED)
    (tmp_path / "helper.py").write_text("FACTOR = 1")


def lines(path):
    return path.read_bytes().count(b"\n") if path.exists() else 0


def start(tmp_path, words):
    command = [sys.executable, "-m", "runner", *words]
    return subprocess.Popen(command, cwd=tmp_path, env=environment(), stdout=subprocess.DEVNULL)


def test_a_sweep_that_is_killed_again_and_again_loses_nothing(cli, tmp_path):
    words, results = sweep_of("range(1,91)", "timeout=4", "workers=2"), tmp_path / "run" / "results.jsonl"
    undisturbed = cli(*words)
    assert set(undisturbed.statuses) == {"pass", "fail", "crash", "timeout"}
    seed = random.randrange(2**32)
    draw = random.Random(seed)
    for ending in (signal.SIGKILL, signal.SIGINT, signal.SIGKILL, signal.SIGTERM):
        enough = lines(results) + draw.randint(1, 15)
        run = start(tmp_path, [*words, "out=run", "resume=true"])
        eventually(lambda enough=enough, run=run: lines(results) >= enough or run.poll() is not None)
        time.sleep(draw.random() / 50)
        run.send_signal(ending)
        run.wait(60)
    assert lines(results) < 90, seed
    resumed = cli(*words, "out=run", "resume=true")
    verdicts = [sorted((each["id"], each["status"]) for each in run.records) for run in (resumed, undisturbed)]
    assert verdicts[0] == verdicts[1] and resumed.status == 1, seed


@pytest.mark.parametrize(("cut", "run_again"), [(1, 0), (40, 1)])
def test_a_torn_last_line_is_repaired(cli, tmp_path, cut, run_again):
    first, results = cli(*sweep_of("1,2", "out=run")).records, tmp_path / "run" / "results.jsonl"
    results.write_bytes(results.read_bytes()[:-cut])
    resumed = cli(*sweep_of("1,2,4", "out=run", "resume=true"))
    assert resumed.records[0] == first[0] and [each["shape"]["k"] for each in resumed.records] == [1, 2, 4]
    assert f"{1 + run_again} had no record" in resumed.err and resumed.status == 0


def test_a_full_disk_stops_the_run_and_resume_finishes_it(command, cli):
    words = sweep_of("2", "seed=range(90)", "out=run")
    stopped = command(*words, prefix=["prlimit", "--fsize=70000"])
    assert stopped.status == 1 and "cannot write" in stopped.err and "resume=true" in stopped.err
    assert "Traceback" not in stopped.err and 0 < len(stopped.latest) < 90
    assert sorted(each["seed"] for each in cli(*words, "resume=true").records) == list(range(90))


def test_retry_reruns_only_what_it_names_and_the_newer_record_counts(cli, tmp_path):
    assert cli(*sweep_of("2,3,5", "out=run")).statuses == ["pass", "crash", "fail"]
    (tmp_path / "mended").touch()
    assert len(cli(*sweep_of("2,3,5", "out=run", "resume=true")).records) == 3
    retried = cli(*sweep_of("2,3,5", "out=run", "retry=[crash,timeout]"))
    assert len(retried.records) == 4 and retried.statuses == ["pass", "pass", "fail"]
    assert "3 jobs: 2 pass, 1 fail" in cli("report", "run").out and not retried.latest[1]["log"]


@pytest.mark.parametrize("file", ["k.py", "helper.py"])
def test_records_of_a_kernel_that_has_changed_are_not_reused(cli, tmp_path, file):
    words = sweep_of("2", "out=run", "resume=true", "kernel=k.py:gemm,default")
    assert cli(*words).statuses == ["pass", "pass"]
    (tmp_path / file).write_text((tmp_path / file).read_text() + "\nFACTOR = 2")
    again = cli(*words)
    assert again.statuses == ["fail", "pass"] and len(again.records) == 3 and "has changed" in again.err


def test_no_record_of_an_older_version_is_shown(cli, tmp_path):
    cli(*sweep_of("1,2,4", "out=run"))
    (tmp_path / "helper.py").write_text("FACTOR = 2")
    result = cli(*sweep_of("1", "out=run", "resume=true"))
    assert result.out.endswith("1 job: 1 fail\n") and "left out 2 records" in result.err


def test_a_kernel_that_did_not_load_can_be_mended(cli, tmp_path):
    words = sweep_of("1", "kernel=k.py:gemm,k.py:tiled", "options.tile=1,2", "out=run", "resume=true")
    (tmp_path / "k.py").write_text("typo")
    assert cli(*words).statuses == ["error"] * 4
    (tmp_path / "k.py").write_text(MIXED + "def tiled(a, b, tile): return a @ b")
    assert cli(*words).statuses == ["pass"] * 3


def test_todays_known_failures_hold_for_stored_records(cli, tmp_path):
    (tmp_path / "known.yaml").write_text("- reason: not yet mended")
    words = sweep_of("5", "out=run", "resume=true")
    assert [cli(*words, *more).status for more in ([], ["known=known.yaml"], [])] == [1, 0, 1]


def test_two_runs_cannot_write_to_one_folder(cli, tmp_path):
    words = sweep_of("2,17", "out=run", "resume=true")
    first = start(tmp_path, words)
    try:
        eventually(lambda: lines(tmp_path / "run" / "results.jsonl"))
        second = cli(*words)
    finally:
        first.kill()
        first.wait()
    assert second.status == 2 and "another run is writing" in second.err


def test_shards_split_a_sweep_and_report_merges_them(cli):
    words = sweep_of("range(1,8)", "baseline=default")
    shards = [cli(*words, f"shard={part}/3", f"out=part{part}") for part in (1, 2, 3)]
    assert [len(shard.records) for shard in shards] == [6, 4, 4]
    assert "the sweep has 4 more jobs" in cli("report", "part1", "part3").out
    assert "Incomplete" not in cli("report", "part1", "part2", "part3").out
    merged, whole = json.loads(cli("report", "part3", "part1", "part2", "--format", "json").out), cli(*words).latest
    assert [(each["id"], each["status"]) for each in merged] == [(each["id"], each["status"]) for each in whole]


@pytest.mark.parametrize("word", ["resume=true", "shard=0/2", "shard=3/2", "retry=[pass]", "devices=[0,0]"])
def test_bad_settings_are_refused(cli, tmp_path, word):
    assert cli("+case=gemm", word).status == 2 and not (tmp_path / "outputs").exists()


@pytest.mark.parametrize(("ending", "status"), [(b"\r", 0), (b"\r\n", 0), (b"", 2)])
def test_whole_records_are_never_taken_for_a_torn_line(cli, tmp_path, ending, status):
    results = cli(*sweep_of("1,2", "out=run")).folder / "results.jsonl"
    results.write_bytes(saved := results.read_bytes().replace(b"\n", ending))
    assert cli(*sweep_of("1,2", "out=run", "resume=true")).status == status and results.read_bytes() == saved
