"""A pytest plugin for the files inside_*.py. It starts the toolchain, which changes Triton and torch for good."""

import os

import pytest

from backends.triton.source_lines import place
from backends.triton.toolchain import TOOLCHAIN
from runner.config.peaks import chip_named
from runner.core.errors import RuleBroken
from runner.core.toolchain import CallLog, JobLog
from runner.reading.library import Library


def pytest_configure():
    TOOLCHAIN.start(chip_named(Library(), os.environ["CHIP"]) if "CHIP" in os.environ else None)


@pytest.fixture(autouse=True)
def new_job():
    TOOLCHAIN.begin_job(JobLog())


def called(function, **how):
    with TOOLCHAIN.calling(log := CallLog(**how)):
        function()
    return log


def verdict(function, **how):
    """Gives the check that a call fails, with its words, or None."""
    try:
        race = called(function, **how).race
    except RuleBroken as error:
        return f"{error.check}: {error}"
    return race and f"race: {race}"


def line_of(kernel, offset):
    """Names the line so far below the kernel's first decorator."""
    return place(kernel.fn.__code__.co_filename, kernel.fn.__code__.co_firstlineno + offset)
