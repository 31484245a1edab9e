import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import runner
from tests.conftest import environment
from tests.manual import assert_works, marks_of

RELEASE = Path(__file__).with_name("0.2.0")
COMMANDS = yaml.safe_load((RELEASE / "runs" / "commands.yaml").read_text())
MANUAL = yaml.safe_load((RELEASE / "manual.yaml").read_text())


@pytest.fixture(autouse=True)
def project(tmp_path):
    shutil.copytree(RELEASE / "examples", tmp_path, dirs_exist_ok=True)
    shutil.copytree(RELEASE / "runs", tmp_path / "runs")


def stored(name):
    lines = (RELEASE / "runs" / name / "results.jsonl").read_text().splitlines()
    return sorted(map(json.loads, lines), key=lambda record: record["position"])


@pytest.mark.parametrize("name", COMMANDS)
def test_a_run_opens_whole(cli, tmp_path, name):
    assert json.loads(cli("report", f"runs/{name}", "--format", "json").out) == stored(name)
    assert list(runner.load(tmp_path / "runs" / name)["status"]) == [record["status"] for record in stored(name)]
    for form in ("table", "md", "csv", "junit", "html"):
        result = cli("report", f"runs/{name}", "--format", form)
        assert result.status == 0 and stored(name)[0]["kernel"] in result.out, form
    assert cli("compare", f"runs/{name}", f"runs/{name}").status == 0


@pytest.mark.slow
@pytest.mark.parametrize("name", COMMANDS)
def test_a_resumed_run_keeps_its_records_and_gives_their_verdicts_again(cli, name):
    def described(records):
        return [(each["id"], each["status"], each["shape"], each["plan"] and each["plan"]["flops"]) for each in records]

    result = cli(*COMMANDS[name].split(), f"out=runs/{name}", "resume=true")
    assert all(record in result.records for record in stored(name))
    assert described(result.latest) == described(stored(name))


def test_a_hunts_case_file_still_fails(cli):
    [failure] = stored("hunt")[0]["hunt"]["failures"]
    [record] = cli(*failure["rerun"].split()[3:]).records
    assert record["shape"] == failure["smallest"] and record["status"] == "fail"


@pytest.mark.parametrize("page", [pytest.param(page, marks=marks_of(page)) for page in MANUAL])
def test_the_commands_of_its_manual_work(cli, page):
    for command in MANUAL[page]:
        assert_works(cli, **command)


@pytest.mark.slow
def test_the_python_examples_pass(tmp_path):
    command = [sys.executable, "-m", "pytest", "-q", "test_python.py", "extension"]
    done = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, text=True)
    assert "13 passed" in done.stdout, done.stdout
