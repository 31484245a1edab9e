import pytest
import torch
import torch.nn.functional as F

from runner import assert_matches

X = torch.randn(5, 24, generator=torch.Generator().manual_seed(0)).bfloat16()


def softmax(x, dim):
    return x.float().softmax(dim).to(x.dtype)


@pytest.mark.slow
def test_a_right_kernel_passes_and_the_samples_stay_as_they_are():
    x = X.clone().requires_grad_()
    assert_matches(torch.softmax, softmax, (x, -1))
    assert_matches(lambda x, *, dim: F.softmax(x, dim), softmax, (x,), {"dim": 0}, seed=3)
    assert torch.equal(x, X) and x.grad is None


def test_the_given_values_are_judged_first():
    x = X.clone()
    x[2, 3] = 7
    with pytest.raises(AssertionError, match=r"out at row 2, column 3 is 0, expected 7; on the given values") as raised:
        assert_matches(lambda x: x.relu().masked_fill(x == 7, 0), torch.relu, (x,))
    assert "Rerun" not in str(raised.value)  # no command could give the samples


def test_other_values_are_probed():
    with pytest.raises(AssertionError, match="Failed random"):
        assert_matches(lambda x: x.clone(), torch.relu, (X.abs(),))
    with pytest.raises(AssertionError, match="Failed large_values"):
        assert_matches(lambda x, dim: F.normalize(x.float().exp(), 1, dim, 0).to(x.dtype), softmax, (X, -1))


@pytest.mark.parametrize("fixed", [["p"], [1], "p"])
def test_fixed_arguments_keep_their_values(fixed):
    assert_matches(lambda x, p: x * p, lambda x, p: x * p.abs(), (X, X.abs()), fixed=fixed)


def test_values_stay_where_the_reference_is_defined():
    with pytest.warns(UserWarning, match="A probe was left out"):
        assert_matches(lambda x: x.float().log().to(x.dtype), lambda x: x.log(), (X.abs(),))


def test_what_the_reference_changes_is_a_result():
    def reference(x, total):
        total += x

    assert_matches(lambda x, total: total.add_(x), reference, (X, X.clone()))
    with pytest.raises(AssertionError, match="total at row"):
        assert_matches(lambda x, total: total + x, reference, (X, X.clone()))


def test_lists_strides_and_other_arguments_arrive_as_given():
    def reference(parts, index, dtype):
        return torch.cat(parts)[index].to(dtype)

    def assumes_rows(parts, index, dtype):
        return reference([parts[0], parts[1].as_strided(X.shape, X.stride())], index, dtype)

    args = ([X, X.T.contiguous().T], torch.tensor([9, 0, 6]), torch.float32)
    assert_matches(reference, reference, args)
    with pytest.raises(AssertionError, match="Failed random"):
        assert_matches(assumes_rows, reference, args)


def test_a_kernel_may_name_out_and_options():
    assert_matches(lambda x, out, by: torch.mul(x, by, out=out), lambda x: 2 * x, (X,), options={"by": 2})


def test_a_weak_check_warns():
    with pytest.warns(UserWarning, match="Zeros would pass"):
        assert_matches(torch.zeros_like, lambda x: x * 0, (X,))


def test_a_reference_that_raises_is_not_the_kernels_fault():
    with pytest.raises(AssertionError, match="not the kernel"):
        assert_matches(torch.relu, lambda x: x[99], (X,))


@pytest.mark.parametrize(
    ("args", "keys", "said"),
    [((1, 2), {}, "no tensor"), ((X, 0), {"fixed": ["y"]}, "unknown argument 'y'"), ((X, 0), {"sede": 1}, "unknown")],
)
def test_bad_input_is_a_value_error(args, keys, said):
    with pytest.raises(ValueError, match=said):
        assert_matches(softmax, softmax, args, **keys)
