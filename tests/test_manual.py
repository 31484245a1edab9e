"""Runs the commands in the README and the docs, page by page, from a copy of docs/examples."""

import importlib.util
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.conftest import ROOT, environment

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# They need a cluster, an accelerator, or another project's files. The doctor has slow tests of its own.
ELSEWHERE = re.compile(r"^doctor|hydra/launcher|path/to|JAXBench/|kernel=(deep_gemm|sage)\b")
# The figures are not looked at here, and the full size has a test of its own.
SHORTCUTS = {"+case=qwen3_b256": ["case.context_len=256"], "task=hunt": ["hunt.seconds=2"], "": ["perf.seconds=0.01"]}


def blocks(page, *languages):
    return re.findall(rf"^```(?:{'|'.join(languages)})\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    """Each with the summary line that the page shows for it, if any."""
    for block in blocks(page, "sh", "console"):
        for line in re.findall(r"^(?:\$ )?python -m runner (.*)", block.replace("\\\n", " "), re.MULTILINE):
            if not ELSEWHERE.search(line):
                yield shlex.split(line, comments=True), re.findall(r"^\d+ jobs?: .*", block, re.MULTILINE)


@pytest.fixture(autouse=True)
def examples(tmp_path):
    shutil.copytree(ROOT / "docs" / "examples", tmp_path, dirs_exist_ok=True)


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if any(commands(page))], ids=lambda page: page.name)
def test_the_commands_work(cli, page):
    if page.name == "jax.md" and not importlib.util.find_spec("jax"):
        pytest.skip("pip install jax")
    for words, summary in commands(page):
        if not words[0].isalpha():
            words += [word for sign, more in SHORTCUTS.items() if sign in ("", *words) for word in more]
        result = cli(*words)
        if summary:
            assert result.out.splitlines()[-1:] == summary, result.out + result.err
        else:
            # Two short timings on a busy machine may well differ.
            allowed = (0, 1) if words[0] == "compare" else (0, 3) if "backend=ascend" in words else (0,)
            assert result.status in allowed and (result.out or "-o" in words), f"{words}\n{result.out}{result.err}"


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
