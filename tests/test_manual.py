"""Runs the commands in the README and the docs, page by page, from a copy of docs/examples."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import nullcontext

import msgspec
import pytest

from runner.config.keys import KEYS
from runner.core import record
from runner.core.backend import Backend
from runner.ops.files.own_reference import OP_KEYS
from tests import generated_tables
from tests.conftest import ROOT, environment
from tests.manual import RUNNER, Session, assert_same_output, blocks, marks_of, steps

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = ROOT / "docs" / "examples"
# These need a cluster or another project's files, or take minutes. Each is run by the tests that are named here.
ELSEWHERE = {
    r"python3 -m venv": ".ci/run",
    r"runner doctor": "tests/doctor/test_doctor.py",
    r"launcher=(submitit_slurm|ray)": "tests/launchers/test_clusters.py",
    r"path/to/kernels": "tests/backends/test_pa_highperf.py",
    r"path/to/(definition|workloads)": "tests/problems/test_definitions.py",
    r"path/to/KernelBench": "tests/problems/test_sets.py",
    r"JAXBench/": "tests/backends/test_jaxbench.py",
    r"kernel=sage": "tests/backends/test_sage.py",
}
RECORD_PARTS = {
    "The record": [record.Record, record.Sweep, record.SanitizerReport],
    "`accuracy`": [record.Accuracy, record.Output],
    "Each of `accuracy.failures`": [record.Failure],
    "`perf`": [record.Perf],
    "`plan`": [record.Plan, record.PlannedTensor, record.PeaksUsed, record.Launch],
    "`hunt`": [record.Hunt],
    "Each of `hunt.failures`": [record.HuntFailure],
    "`benchmark`": [record.Benchmark],
}


@pytest.fixture(autouse=True)
def examples(tmp_path):
    shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True)


def section(page, title):
    return re.search(rf"(?ms)^#+ {re.escape(title)}\n(.*?)(?=^#|\Z)", (ROOT / "docs" / page).read_text())[1]


def first_column(text):
    return {name for cell in re.findall(r"(?m)^\| (`.*?) \|", text) for name in re.findall(r"`(\w+)", cell)}


def is_elsewhere(command):
    return any(re.search(pattern, command) and (ROOT / test).exists() for pattern, test in ELSEWHERE.items())


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, id=page.name, marks=marks_of(page.name)) for page in PAGES if blocks(page, "sh", "console")],
)
def test_the_commands_print_what_the_page_shows(cli, tmp_path, page):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs" / "examples").symlink_to(tmp_path)  # the README starts at the top of the checkout
    session = Session(cli, tmp_path)

    def run(block):
        language, written = block[1], ""
        for line in block[2].replace("\\\n", " ").splitlines() if language == "sh" else ():
            if not is_elsewhere(line):
                start = RUNNER.match(line)
                session.assert_works(line[start.end() :]) if start else session.output_of(line)
        for command, shown in steps(block[2]) if language == "console" else ():
            printed = session.output_of(command)
            if not os.environ.get("REWRITE_MANUAL"):
                assert_same_output(printed, shown)
            written += f"$ {command}\n{printed}"
        return f"```console\n{written}```" if written else block[0]

    text = re.sub(r"(?ms)^```(sh|console)\n(.*?)^```", run, page.read_text())
    if os.environ.get("REWRITE_MANUAL"):
        page.write_text(text)


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("0.223", "41.5", True),
        ("27%", "28%", True),
        ("27%", "54%", False),
        ("pass ", "fail ", False),
        ("job", "", False),
    ],
)
def test_only_times_may_differ_from_the_page(old, new, is_same):
    shown = "status  budget     ms\n------  ------  -----\npass       27%  0.223\n\n1 job: 1 pass\n"
    with nullcontext() if is_same else pytest.raises(AssertionError):
        assert_same_output(shown.replace(old, new), shown)


@pytest.mark.slow
def test_the_python_example_works(tmp_path):
    [example] = blocks(ROOT / "docs" / "python.md", "python")
    (tmp_path / "test_example.py").write_text(example)
    command = [sys.executable, "-m", "pytest", "-q", "test_example.py"]
    done = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, text=True)
    assert "4 passed" in done.stdout, done.stdout


@pytest.mark.parametrize("page", ["../README", "tutorial", "inputs", "modules", "random", "references", "extending"])
def test_the_files_that_are_shown_are_the_examples(page):
    files = [each for each in [*EXAMPLES.rglob("*"), *ROOT.glob("conf/case/*")] if each.suffix in (".py", ".yaml")]
    texts = [each.read_text() for each in files]
    assert (shown := blocks(ROOT / "docs" / f"{page}.md", "yaml", "python"))
    assert [block for block in shown if not any(block in text for text in texts)] == []


@pytest.mark.parametrize("title", RECORD_PARTS)
def test_the_reference_has_every_field_of_a_record(title):
    own, *inner = (set(part.__struct_fields__) - {"unstored"} for part in RECORD_PARTS[title])
    text = section("records.md", title)
    assert first_column(text) == own and own.union(*inner) <= set(re.findall(r"`(\w+)`", text))


def test_the_reference_has_every_part_of_a_record_and_every_status():
    parts = {each for each in vars(record).values() if isinstance(each, type) and issubclass(each, msgspec.Struct)}
    assert parts - {each for own in RECORD_PARTS.values() for each in own} == {
        msgspec.Struct,
        record.Part,
        record.Unstored,
    }
    assert first_column(section("records.md", "Statuses")) == {"pass", "planned", *record.RED, *record.NOT_RUN}


def test_the_reference_has_every_member_of_a_backend_and_every_key_of_a_case():
    members = {name for name in (*vars(Backend), *Backend.__annotations__) if not name.startswith("_")}
    assert first_column(section("extending.md", "The class")) == members
    assert first_column(section("references.md", "The case file")) == {*OP_KEYS, "op", "name"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?ms)^```.*?^```", "", page.read_text())
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles], anchor


@pytest.mark.parametrize("page", generated_tables.TABLES)
def test_the_generated_tables_are_up_to_date(page):
    assert generated_tables.current(page) == (ROOT / "docs" / page).read_text(), "run python -m tests.generated_tables"


def test_help_gives_the_meaning_of_every_key(cli):
    printed = " ".join(cli("--help").out.split())
    assert all(f"{key.name}={key.spelling} {key.about.replace('`', '')}" in printed for key in KEYS.values())


def test_the_suite_that_is_shown_is_the_example():
    assert blocks(ROOT / "docs" / "suites.md", "yaml") == [(EXAMPLES / "nightly.yaml").read_text()]
