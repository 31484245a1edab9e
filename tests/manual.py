"""Reads the commands of a manual's page, and runs them in less time than they ask for."""

import re
import shlex

import pytest

# They need a cluster, an accelerator, or another project's files. The doctor has slow tests of its own.
ELSEWHERE = re.compile(r"^doctor|hydra/launcher|path/to|JAXBench/|kernel=(deep_gemm|sage)\b")
# The figures are not looked at here, and the full size has a test of its own.
SHORTCUTS = {"+case=qwen3_b256": ["case.context_len=256"], "task=hunt": ["hunt.seconds=2"], "": ["perf.seconds=0.01"]}
# A hunt that is cut so short may be inconclusive, and two short timings on a busy machine may well differ.
OTHER_STATUSES = {"task=hunt": (4,), "compare": (1, 4), "backend=ascend": (3,)}


def blocks(page, *languages):
    return re.findall(rf"^```(?:{'|'.join(languages)})\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    """Each has its `words`, and the `summary` line that the page shows for it, if any."""
    for block in blocks(page, "sh", "console"):
        summary = next(iter(re.findall(r"^\d+ jobs?: .*", block, re.MULTILINE)), None)
        for line in re.findall(r"^(?:\$ )?python -m runner (.*)", block.replace("\\\n", " "), re.MULTILINE):
            if not ELSEWHERE.search(line):
                yield {"words": line, "summary": summary}


def assert_works(cli, words, summary=None):
    words = shlex.split(words, comments=True)
    if not words[0].isalpha():
        words += [word for sign, more in SHORTCUTS.items() if sign in ("", *words) for word in more]
    result = cli(*words)
    printed = f"{words}\n{result.out}{result.err}"
    if summary:
        assert result.out.splitlines()[-1:] == [summary], printed
    else:
        allowed = [0, *(status for word in words for status in OTHER_STATUSES.get(word, ()))]
        assert result.status in allowed and (result.out or "-o" in words), printed


def marks_of(page_name):
    return [pytest.mark.slow, *([pytest.mark.extra("jax")] if page_name == "jax.md" else [])]
