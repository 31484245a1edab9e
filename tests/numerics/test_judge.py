import pytest
import torch

from runner.numerics.budget import Expected
from runner.numerics.judge import overall_fault

VALUE = torch.randn(400, 50, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
BUDGET = VALUE.abs().float() * 0.06


def test_a_gain_inside_every_elements_budget_is_a_fault():
    fault = overall_fault(VALUE * 1.02, Expected(VALUE, BUDGET, gain=0.005))
    assert (fault.kind, fault.measured) == ("gain", pytest.approx(1.02))
    assert fault.allowed == pytest.approx(0.005 + 0.06 / 400**0.5)
    assert overall_fault(VALUE * 1.007, Expected(VALUE, BUDGET, gain=0.005)) is None
    assert overall_fault(VALUE * 1.02, Expected(VALUE, BUDGET)) is None


def test_errors_of_two_deviations_throughout_are_a_fault():
    signs = (-1) ** torch.arange(50)
    expected = Expected(VALUE, BUDGET, gain=0.005, rms=1.5)
    fault = overall_fault(VALUE * (1 + 0.02 * signs), expected)
    assert (fault.kind, fault.measured, fault.allowed) == ("rms", pytest.approx(2), 1.5)
    assert overall_fault(VALUE * (1 + 0.01 * signs), expected) is None


def test_unjudged_elements_do_not_count():
    judged = torch.arange(50).expand(400, 50) > 9
    assert overall_fault(VALUE.masked_fill(~judged, 99), Expected(VALUE, BUDGET, 0.005, judged, 1.5)) is None
