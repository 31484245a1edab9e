"""Ops that draw random numbers."""

import pytest
import torch
import torch.nn.functional as F

from runner.numerics.random.distribution import Distribution
from runner.numerics.random.drawing import Drawing
from runner.numerics.random.explaining import Feature
from tests.jobs import run_job
from tests.zoo import random_ops

QUICK = ("fused_dropout", "not_rescaled", "one_mask_for_all_rows", "AnotherMaskGoingBack")
ZOO = [
    pytest.param(*each, id=each[0], marks=[] if each[0] in QUICK else pytest.mark.slow) for each in random_ops.KERNELS
]


def judged(name, case, **keys):
    return run_job(case, kernel=f"{random_ops.__name__}:{name}", **keys)


@pytest.mark.parametrize(("name", "case", "is_right", "keys"), ZOO)
def test_the_zoo_is_judged_right(name, case, is_right, keys):
    record = judged(name, case, **keys)
    assert record["status"] == ("pass" if is_right else "fail"), record["reason"]
    assert not record["accuracy"]["variation"]


def test_a_kernel_that_drops_everything_is_never_timed():
    record = judged("drops_all", random_ops.DROPOUT, task="perf")
    assert "the mask of out drops 100.0% of the elements" in record["reason"] and record["perf"] is None


def test_without_the_key_the_message_names_it():
    assert "`random: true`" in judged("fused_dropout", random_ops.DROPOUT | {"random": False})["reason"]


def test_a_kernel_must_take_the_seed():
    assert judged("fused_dropout", random_ops.SEEDED)["status"] == "unsupported"


def no_dropout(x):
    return F.dropout(x, 0.0) * 2


def test_a_reference_that_draws_nothing_is_judged_as_any_other():
    case = {"reference": f"{__name__}:no_dropout", "dtype": "float32", "inputs": {"x": [4, 9]}, "random": True}
    assert [judged("fused_dropout", case)["status"], run_job(case)["status"]] == ["fail", "pass"]


DRAWS = {
    "rand": lambda x: torch.rand(x.shape),
    "uniform_": lambda x: x.clone().uniform_(-2, 6),
    "normal": lambda x: torch.normal(x, 3.0),
    "normal_": lambda x: x.clone().normal_(1, 2),
    "exponential_": lambda x: x.clone().exponential_(4),
    "bernoulli": lambda x: torch.bernoulli(x),
    "bernoulli_": lambda x: x.clone().bernoulli_(0.1),
    "native_dropout": lambda x: torch.native_dropout(x, 0.4, True)[0],
    "randint": lambda x: torch.randint(3, 9, x.shape),
    "randint_like": lambda x: torch.randint_like(x, 5),
    "randperm": lambda x: torch.randperm(len(x)),
    "multinomial": lambda x: torch.multinomial(torch.tensor([1.0, 0.0, 3.0]), len(x), replacement=True),
}


@pytest.mark.parametrize("name", DRAWS)
def test_our_draws_are_distributed_as_torchs(name):
    x, drawing = torch.full([20_000], 0.3), Drawing(lambda tensors: {"out": DRAWS[name](tensors["x"])})
    torch.manual_seed(0)
    ours, again, theirs = drawing({"x": x})["out"], drawing({"x": x})["out"], DRAWS[name](x)
    assert ours.dtype == theirs.dtype and torch.equal(ours, again) and len(drawing.sites) == 1
    for statistic in (torch.mean, torch.std):
        assert abs(statistic(ours.double()) - statistic(theirs.double())) < 0.05 * theirs.double().std()


def test_draws_that_the_reference_itself_shares_raise_no_alarm():
    def shared():
        return {"out": (torch.rand(6, 1) < 0.1).float().expand(6, 40)}

    torch.manual_seed(0)
    test = Distribution(lambda results: {"out": Feature(results["out"])}, shared, lambda results: {})
    while test.wants_more():
        test.add(shared())
    assert test.fault() is None
