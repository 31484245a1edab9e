import re

import pytest

from tests.jobs import make_job
from tests.zoo.registry import KINDS, specimens

pytestmark = pytest.mark.slow

WRONG, RIGHT = specimens("wrong"), specimens("right")


def job_for(specimen, **keys):
    return make_job(specimen.case, specimen.fields, kernel=specimen.kernel, task=specimen.task, **keys)


def test_the_zoo_is_broad():
    assert len({each.kernel for each in WRONG}) >= 40
    assert len({each.kernel for each in RIGHT}) >= 15
    assert {each.kind for each in WRONG} == set(KINDS)


@pytest.mark.parametrize("specimen", WRONG, ids=lambda each: each.name)
def test_a_wrong_kernel_is_caught_and_explained(specimen, isolated):
    record = isolated(job_for(specimen))
    assert record["status"] == ("crash" if specimen.check == "guard_pages" else "fail"), record["reason"]
    assert specimen.check in record["accuracy"]["failed_checks"], record["reason"]
    assert record["perf"] is None
    failures = [each for each in record["accuracy"].get("failures", []) if each["check"] == specimen.check]
    said = [record["reason"], *(text for each in failures for text in [each["what"], *each["patterns"]])]
    assert specimen.says in " ".join(said)

    if hint := re.search(r"declare precision=(\w+)", record["reason"]):
        assert specimen.kind in "PF", "a structural fault must not be put down to precision"
        declared = isolated(job_for(specimen, precision=hint[1]))
        assert declared["status"] == "pass", declared["reason"]


@pytest.mark.parametrize("specimen", RIGHT, ids=lambda each: each.name)
def test_a_right_kernel_passes(specimen, isolated):
    record = isolated(job_for(specimen))  # the benchmark tries more seeds
    assert record["status"] == "pass", record["reason"]
    assert record["accuracy"]["calls"] >= 21
