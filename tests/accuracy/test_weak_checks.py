"""A job is green only if its checks could have told a wrong kernel from a right one."""

import pytest
import torch

from tests.jobs import run_job

BOUNDED = {"p": {"shape": [512], "low": 0.5, "high": 1}, "g": {"shape": [512], "low": -1, "high": 1}}
UPDATE = {"dtype": "float32", "inputs": {"x": [100], "dst": [100]}, "updates": ["dst"]}


def judged(reference, kernel, case, **keys):
    case = {"reference": f"{__name__}:{reference.__name__}", "dtype": "bfloat16"} | case
    return run_job(case, kernel=f"{__name__}:{kernel.__name__}", **keys)


def step(p, g):
    return p - 1e-4 * g


def capped(p, g):
    return p.clamp(max=100)


def copied(p, g):
    return p.clone()


def above_a_threshold(p, g):
    return torch.where(p > 10, g, 0)


def zeros(p, g):
    return torch.zeros_like(p)


@pytest.mark.parametrize("task", ["accuracy", "perf"])
@pytest.mark.parametrize(
    ("reference", "kernel", "says"),
    [
        (step, copied, "The input p would pass as out, as rounding hid"),
        (capped, copied, "The input p would pass as out, as no input that was tried"),
        (above_a_threshold, zeros, "Zeros would pass as out"),
    ],
)
def test_a_kernel_that_does_no_work_is_not_green(reference, kernel, says, task):
    record = judged(reference, kernel, {"inputs": BOUNDED}, task=task)
    assert (record["status"], record["perf"]) == ("inconclusive", None) and says in record["reason"]


def test_a_wider_dtype_decides_it():
    statuses = [judged(step, each, {"inputs": BOUNDED, "dtype": "float32"})["status"] for each in (copied, step)]
    assert statuses == ["fail", "pass"]


@pytest.mark.parametrize("task", ["accuracy", "perf"])
def test_probes_decide_it_where_no_bounds_forbid_them(task):
    case = {"inputs": {"p": [512], "g": [512]}}
    assert [judged(capped, each, case, task=task)["status"] for each in (copied, capped)] == ["fail", "pass"]


@pytest.mark.parametrize("op", [copied, zeros])
def test_a_copy_or_a_fill_can_still_pass(op):
    assert judged(op, op, {"inputs": BOUNDED})["status"] == "pass"


def overwrites(x, dst):
    dst.copy_(x * 2)


def adds_to_cleared(x, dst):
    dst.mul_(0).add_(x * 2)


def overwrites_half(x, dst):
    dst[:50] = x[:50] * 2


def adds_to_cleared_half(x, dst):
    dst[:50].mul_(0).add_(x[:50] * 2)


def accumulates(x, dst):
    dst.add_(x * 2)


def keeps_the_maximum(x, dst):
    dst.copy_(torch.where(dst > x, dst, x))


def shifts(x, dst):
    dst.copy_(torch.cat([x[:1], dst[:-1]]))


@pytest.mark.parametrize(
    ("reference", "kernel"), [(overwrites, adds_to_cleared), (overwrites_half, adds_to_cleared_half)]
)
def test_what_the_reference_overwrites_unread_is_poisoned(reference, kernel):
    record = judged(reference, kernel, UPDATE)
    assert record["accuracy"]["failed_checks"] == ["poisoned_output"] and "unread in dst" in record["reason"]
    assert judged(reference, kernel, UPDATE, skip_checks=["poisoned_output"])["status"] == "pass"


@pytest.mark.parametrize("op", [overwrites, overwrites_half, accumulates, keeps_the_maximum, shifts])
def test_what_it_reads_or_leaves_is_not(op):
    record = judged(op, op, UPDATE)
    assert record["status"] == "pass", record["reason"]


def with_its_own_detach(x):
    out = torch.zeros_like(x)
    out.detach = lambda: x * 2
    return out


def with_its_own_iterator(x):
    return type("Lazy", (tuple,), {"__iter__": lambda self: iter([x * 2])})([torch.zeros_like(x)])


def doubled(x):
    return x * 2


@pytest.mark.parametrize(("kernel", "check"), [(with_its_own_detach, "result_type"), (with_its_own_iterator, "random")])
def test_work_that_waits_until_the_result_is_read_does_not_count(kernel, check):
    assert check in judged(doubled, kernel, {"inputs": {"x": [8]}})["accuracy"]["failed_checks"]
