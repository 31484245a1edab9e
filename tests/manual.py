"""Runs the commands of a manual's page, and compares what they print with what the page shows.

A `console` block has commands after "$ ", each with its whole output. An `sh` block has commands alone.
To write the outputs anew: REWRITE_MANUAL=1 pytest tests/test_manual.py
"""

import os
import re
import shlex
import subprocess
import sys
from itertools import pairwise

import pytest

from tests.conftest import environment

RUNNER = re.compile(r"python -m runner |shape-matrix ")
# Where no output is shown, a job need not run at its full length.
SHORTCUTS = {"+case=qwen3_b256": ["case.context_len=256"], "task=hunt": ["hunt.seconds=2"], "": ["perf.seconds=0.01"]}
# A hunt that is cut so short may be inconclusive, and two short timings on a busy machine may well differ.
OTHER_STATUSES = {"task=hunt": (4,), "compare": (1, 4), "backend=ascend": (3,), "backend=cuda": (3,)}
# What a time decides: columns, whole paragraphs, and parts of sentences.
TIMED_COLUMNS = {
    "ms",
    "±",
    "first ms",
    "TFLOP/s",
    "GB/s",
    "FLOP/B",
    "of bound",
    "speed-up",
    "baseline ms",
    "shapes tried",
}
TIMED_PARAGRAPHS = re.compile(r"^(Median|Best setting)|Busy:|Uneven:|is suspect:")
TIMED_WORDS = re.compile(r"(?<=cpu: ).*|Tried \d.*|(?<=geometric mean )\S+|(?<= is )[\d.]+×|[\d.]+(?=× at each)")
# Another CPU rounds in other places, which moves an error, and the count of wrong elements, by a little.
FIGURE, FIGURE_TOLERANCE = re.compile(r"(-?\d[\d,]*[.,]\d+(?:e[-+]\d+)?|\d+(?=%))"), 0.1


def blocks(page, *languages):
    return re.findall(rf"^```(?:{'|'.join(languages)})\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def steps(block):
    """Gives each command of a console block, with its output."""
    return re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE)


class Session:
    """A shell, in which the runner's own commands share the tests' fork server."""

    def __init__(self, cli, folder):
        self._cli, self.folder, self._status = cli, folder, 0
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
        author = {f"GIT_{role}_{what}": "tests" for role in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
        self._env = environment(PATH=path, XDG_CACHE_HOME=str(folder / ".cache"), **author)

    def output_of(self, command):
        command = command.replace("\\\n", " ")
        if start := RUNNER.match(command):
            result = self._cli(*shlex.split(command[start.end() :]), env=self._env, folder=self.folder)
            self._status = result.status
            return result.err if result.status == 2 else result.out
        script = f"(exit {self._status}); {command}\nstatus=$?; echo; pwd; exit $status"
        done = subprocess.run(["bash", "-c", script], cwd=self.folder, env=self._env, capture_output=True, text=True)
        assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
        output, _, folder = done.stdout.removesuffix("\n").rpartition("\n")
        self.folder, self._status = type(self.folder)(folder), 0
        return output

    def assert_works(self, words):
        assert_works(lambda *each: self._cli(*each, env=self._env, folder=self.folder), words)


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


def assert_same_output(printed, shown):
    """Every word must be the same, and every figure nearly so."""
    (words, figures), (shown_words, shown_figures) = map(_without_times, (printed, shown))
    assert words == shown_words, printed
    assert figures == pytest.approx(shown_figures, rel=FIGURE_TOLERANCE, abs=1e-9), printed


def _without_times(output):
    kept, is_under_title = [], False
    for paragraph in output.strip().split("\n\n"):
        is_timed = bool(TIMED_PARAGRAPHS.search(paragraph))
        if not is_timed and not is_under_title:
            kept.append(TIMED_WORDS.sub("", _without_timed_columns(paragraph)))
        is_under_title = is_timed and "\n" not in paragraph
    parts = FIGURE.split(" ".join(" ".join(kept).split()))
    return "#".join(parts[::2]), [float(each.replace(",", "")) for each in parts[1::2]]


def _without_timed_columns(paragraph):
    header, rule, *rows = [*paragraph.split("\n"), ""]
    if not re.fullmatch(r"-+( +-+)*", rule):
        return paragraph
    edges = list(pairwise([*(dashes.start() for dashes in re.finditer("-+", rule)), None]))
    columns = [slice(*each) for each in edges if header[slice(*each)].strip() not in TIMED_COLUMNS]
    return "\n".join(" ".join(line[each] for each in columns) for line in (header, *rows))


def marks_of(page_name):
    extras = {"jax.md": ["jax"], "chips.md": ["triton"], "tutorial.md": ["triton"], "clusters.md": ["submitit"]}
    return [pytest.mark.slow, pytest.mark.extra(*extras[page_name])] if page_name in extras else [pytest.mark.slow]
