import json
import shutil
import subprocess
import sys

import pytest
import yaml

import runner
from tests.conftest import environment
from tests.released import EXAMPLES, RUNS

COMMANDS = yaml.safe_load((RUNS / "commands.yaml").read_text())


@pytest.fixture(autouse=True)
def project(tmp_path):
    shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True)
    shutil.copytree(RUNS, tmp_path / "runs")


def stored(name):
    *whole_lines, _ = (RUNS / name / "results.jsonl").read_text().split("\n")
    return sorted(map(json.loads, whole_lines), key=lambda record: record.get("position") or 0)


@pytest.mark.parametrize("name", [run.name for run in sorted(RUNS.glob("*/"))])
def test_a_run_opens_whole(cli, tmp_path, name):
    assert json.loads(cli("report", f"runs/{name}", "--format", "json").out) == stored(name)
    assert list(runner.load(tmp_path / "runs" / name)["status"]) == [record["status"] for record in stored(name)]
    for form in ("table", "md", "csv", "junit", "html"):
        result = cli("report", f"runs/{name}", "--format", form)
        assert result.status == 0 and stored(name)[0]["kernel"] in result.out, form


@pytest.mark.parametrize("name", ["timed", "failed", "hunt", "extension"])
def test_a_run_compares_with_itself(cli, name):
    assert cli("compare", f"runs/{name}", f"runs/{name}").status == 0


def test_a_run_compares_with_a_new_one(cli):
    assert cli(*COMMANDS["failed"].split(), "out=new").statuses == ["pass", "fail"]
    assert cli("compare", "runs/failed", "new").status == 0


@pytest.mark.parametrize(("name", "status"), [("timed", 0), ("failed", 1), ("hunt", 1), ("half_finished", 0)])
def test_a_resumed_run_keeps_its_records_and_adds_only_the_missing(cli, name, status):
    result = cli(*COMMANDS[name].split(), f"out=runs/{name}", "resume=true")
    assert result.status == status and len(result.records) == stored(name)[0]["sweep"]["jobs"]
    assert all(record in result.records for record in stored(name))


@pytest.mark.parametrize("name", ["plan", "extension"])
def test_jobs_keep_their_ids_and_plans(cli, name):
    def described(records):
        return {each["id"]: (each["status"], list(each["shape"].items()), each["plan"]["tensors"]) for each in records}

    def costs(records):
        return {each["id"]: (each["plan"]["flops"], each["plan"]["bytes"]) for each in records}

    records = cli(*COMMANDS[name].split(), f"out=runs/{name}", "resume=true").records
    fresh = cli(*COMMANDS[name].split()).records
    assert described(records) == described(fresh) == described(stored(name)) and costs(fresh) == costs(stored(name))


def test_a_hunts_case_file_still_fails(cli):
    [failure] = stored("hunt")[0]["hunt"]["failures"]
    [record] = cli(*failure["rerun"].split()[3:]).records
    assert record["shape"] == failure["smallest"] and record["status"] == "fail"


@pytest.mark.parametrize("suite", ["nightly.yaml", "shapes.csv"])
def test_the_example_suites_open(cli, suite):
    assert "planned" in cli(f"+suite={suite}", "task=plan").statuses


@pytest.mark.slow
def test_the_python_examples_pass(tmp_path):
    op = tmp_path / "extension" / "rms_norm.py"
    op.write_text(op.read_text().replace(', mirrored=["weight"]', ""))  # the changelog's upgrade step
    command = [sys.executable, "-m", "pytest", "-q", "test_python.py", "extension"]
    done = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, text=True)
    assert "12 passed" in done.stdout, done.stdout
