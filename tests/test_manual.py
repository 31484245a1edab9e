"""Runs the commands in the README and the docs, page by page, from a copy of docs/examples."""

import re
import shutil
import subprocess
import sys

import pytest

from runner.config.keys import KEYS
from tests import generated_tables
from tests.conftest import ROOT, environment
from tests.manual import assert_works, blocks, commands, marks_of

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture(autouse=True)
def examples(tmp_path):
    shutil.copytree(ROOT / "docs" / "examples", tmp_path, dirs_exist_ok=True)


@pytest.mark.parametrize(
    "page", [pytest.param(page, id=page.name, marks=marks_of(page.name)) for page in PAGES if any(commands(page))]
)
def test_the_commands_work(cli, page):
    for command in commands(page):
        assert_works(cli, **command)


@pytest.mark.slow
def test_the_python_example_works(tmp_path):
    [example] = blocks(ROOT / "docs" / "python.md", "python")
    (tmp_path / "test_example.py").write_text(example)
    command = [sys.executable, "-m", "pytest", "-q", "test_example.py"]
    done = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, text=True)
    assert "4 passed" in done.stdout, done.stdout


@pytest.mark.parametrize(
    ("page", "file"),
    [
        ("suites.md", "nightly.yaml"),
        ("references.md", "norm.yaml"),
        ("../README.md", "norm.yaml"),
        ("extending.md", "ops/op/swiglu.yaml"),
    ],
)
def test_the_file_that_is_shown_is_the_example(page, file):
    assert blocks(ROOT / "docs" / page, "yaml") == [(ROOT / "docs" / "examples" / file).read_text()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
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
