import pytest
import torch

from runner.core.checks import CHECKS
from runner.ops.draw import RANDOM, Draw
from runner.ops.general_probes import FREE, FULL_BLEND, general_probes, probed
from tests.numerics.checking import arithmetic_of

ARITHMETIC = arithmetic_of("bfloat16")
PROBES = general_probes({"x": FREE})


def varied(tensor, probe, waived=()):
    tensor = tensor.clone()
    probe.apply(probed({"x": tensor}, {"x": FREE}), Draw(probe, ARITHMETIC, 0, 1, frozenset(waived)))
    return tensor


def test_each_probe_has_a_known_check_and_changes_the_values_in_its_own_way():
    x = torch.randn(9, 7)
    assert {probe.check for probe in PROBES} <= set(CHECKS)
    assert len({str(varied(x, probe).tolist()) for probe in [RANDOM, *PROBES]}) == len(PROBES) + 1
    assert torch.equal(varied(x, RANDOM), x)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64, torch.float8_e4m3fn], ids=str)
@pytest.mark.parametrize("shape", [(), (0, 3), (5,), (2, 3, 4)], ids=str)
def test_values_stay_finite_at_any_rank_and_dtype(shape, dtype):
    for probe in [*PROBES, FULL_BLEND]:
        assert varied(torch.randn(shape).to(dtype), probe).double().isfinite().all()


def test_the_blend_leaves_out_what_is_waived():
    x = torch.randn(40, 8).clamp(-3, 3)
    assert (varied(x, FULL_BLEND) == 0).all(1).any() and varied(x, FULL_BLEND).abs().max() > 1e4
    mild = varied(x, FULL_BLEND, ["zeros", "large_values", "logit_shift"])
    assert (mild != 0).all() and mild.abs().max() <= 48


def test_a_strided_tensor_is_changed_in_place_and_keeps_its_masks():
    x = torch.randn(4, 6).T
    x[1, 1] = -torch.inf
    for probe in PROBES:
        assert torch.equal(varied(x, probe), varied(x.contiguous(), probe)) and varied(x, probe)[1, 1] == -torch.inf
