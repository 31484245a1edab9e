import gc
import random
import weakref

import pytest
import torch
import torch.nn.functional as F

from runner.numerics.derived import Derived, RandomReference
from tests.numerics.checking import arithmetic_of, as_written, check, fault, wrapped

BF16 = torch.bfloat16


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def derived_from(reference, dtype=BF16, **tensors):
    return Derived(wrapped(reference), tensors, arithmetic_of(dtype), 0)


def settled(reference, gradients=None, **tensors):
    derived = Derived(wrapped(reference), tensors, arithmetic_of(BF16), 0, gradients or {})
    derived.settle(tensors)
    return derived


def norm(x, weight):
    return (x.float() * x.float().square().mean(-1, keepdim=True).rsqrt() * weight).to(x.dtype)


def test_the_expected_value_is_float64_even_where_the_reference_narrows():
    x, weight = torch.randn(4, 50).to(BF16), torch.randn(50).to(BF16)
    exact = x.double() / x.double().square().mean(-1, keepdim=True).sqrt() * weight.double()
    torch.testing.assert_close(derived_from(norm, x=x, weight=weight).expected["out"].value, exact, rtol=1e-14, atol=0)


@pytest.mark.parametrize("dtype", [BF16, torch.float32, torch.float8_e4m3fn, torch.int64, torch.bool], ids=str)
def test_a_copy_has_no_budget(dtype):
    x = (torch.randn(6, 8) * 3).to(dtype)
    expected = derived_from(lambda x: torch.cat([x.float().T[:4].to(x.dtype), x.T]), x=x).expected["out"]
    assert not expected.budget.any() and expected.judged is None


@pytest.mark.parametrize("shape", [(), (0,), (0, 4), (3, 0), (1, 1, 1, 2)], ids=str)
def test_any_rank_and_empty_tensors(shape):
    def reference(x):
        return x.exp(), x.sum(), x.sort().indices, x.round().int()

    assert check(reference, reference, BF16, x=torch.randn(shape).to(BF16)) is None


def test_a_float64_case_is_held_to_float64():
    x = torch.randn(8, 100, dtype=torch.float64)
    assert check(lambda x: x.exp() / x.exp().sum(-1, keepdim=True), lambda x: x.softmax(-1), x.dtype, x=x) is None
    assert check(lambda x: x.float().softmax(-1).double(), lambda x: x.softmax(-1), x.dtype, x=x)


def test_as_written_refuses_roundings_that_the_reference_does_not_make():
    def reference(x):
        return (x.float().exp() - 1).to(x.dtype)

    x = torch.randn(8, 100).to(BF16)
    assert check(lambda x: x.exp() - 1, reference, BF16, x=x) is None
    assert check(lambda x: x.exp() - 1, reference, BF16, ["as_written"], x=x)
    assert check(lambda x: x.expm1(), reference, BF16, ["as_written"], x=x) is None


def test_a_kernel_may_truncate_its_result():
    def truncated(x, y):
        return ((x.float() * y).view(torch.int32) & -65536).view(torch.float32).to(BF16)

    x, y = torch.randn(2, 64, 500).to(BF16)
    assert check(truncated, lambda x, y: x * y, BF16, x=x, y=y) is None


def test_a_sum_has_a_budget_even_where_its_dtype_holds_it_exactly():
    x = torch.randint(1, 30, (5000, 4)).to(BF16)
    assert derived_from(lambda x: x.float().sum(-1).to(x.dtype), x=x).expected["out"].budget.min() > 0.01


def test_nearly_equal_weights_have_errors_that_do_not_cancel():
    weights, values = 1.5 + torch.randn(64, 2) * 1e-6, torch.tensor([[1.0], [-1.0]])
    derived = settled(lambda weights: (weights * 0.7 * values.T).sum(-1).to(BF16), weights=weights)
    assert derived.expected["out"].budget.median() > 2**-8


def test_what_the_reference_never_writes_is_not_judged():
    def reference(x):
        out, ids = torch.empty_like(x), torch.empty(len(x), dtype=torch.int32)
        out[:2], ids[:2] = x[:2] * 2, 1
        return out, ids

    expected = settled(reference, x=torch.randn(3, 1).to(BF16)).expected
    assert [each.judged.flatten().tolist() for each in expected.values()] == [[True, True, False]] * 2


@pytest.mark.parametrize(
    "reference",
    [
        lambda x: F.dropout(x, 0.1),
        lambda x: x + torch.randn_like(x),
        lambda x: x[torch.randperm(len(x))],
        lambda x: x.clone().uniform_(),
        lambda x: x * random.random(),
    ],
)
def test_a_random_reference_is_named(reference):
    with pytest.raises(RandomReference):
        derived_from(reference, x=torch.randn(4, 4))


def test_the_references_own_exception_propagates():
    x = torch.randn(4, 3).to(BF16)
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        derived_from(lambda x: x @ x, x=x)
    with pytest.raises(RuntimeError, match="same dtype"):
        as_written(wrapped(lambda x: x @ x.float().T), {"x": x})


def test_the_inputs_are_not_kept():
    x = torch.randn(4, 4)
    derived, alive = derived_from(lambda x: (x, x.T), x=x), weakref.ref(x.untyped_storage())
    del x
    gc.collect()
    assert derived.expected and alive() is None


def test_a_gradient_has_twice_the_deviation_and_a_name_changes_nothing():
    names, x = ["out", "grad_x", "grad_norm"], torch.randn(99).to(BF16)
    expected = settled(lambda x: dict.fromkeys(names, x.exp()), {"x": "grad_x"}, x=x).expected
    assert (expected["grad_x"].budget / expected["out"].budget).min() > 1.6
    assert torch.equal(expected["grad_norm"].budget, expected["out"].budget)


def top_two(x):
    weights, ids = x.float().softmax(-1).topk(2)
    return weights, ids


@pytest.mark.parametrize(
    ("ids", "valid"),
    [
        ([[299, 7], [5, 4]], True),
        ([[0, 1], [5, 3]], True),
        ([[7, 7], [5, 4]], False),
        ([[0, 300], [5, 4]], False),
        ([[-1, 0], [5, 4]], False),
        ([[0, 1], [4, 5]], False),
        ([[0, 1], [5, 6]], False),
    ],
)
def test_only_a_valid_tie_is_accepted(ids, valid):
    x = torch.zeros(2, 300, dtype=BF16)
    x[1, 3:6] = torch.tensor([1, 1, 2])
    assert (check(lambda x: (top_two(x)[0], torch.tensor(ids)), top_two, BF16, x=x) is None) == valid


def test_results_that_depend_on_a_tie_follow_the_kernels_choice():
    def reference(x, table):
        ids = x.argsort(descending=True)[:, :2]
        return ids, table[ids]

    tensors, ids = {"x": torch.zeros(1, 9), "table": torch.randn(9)}, torch.tensor([[8, 2]])
    assert check(lambda x, table: (ids, table[ids]), reference, "float32", **tensors) is None
    assert check(lambda x, table: (ids, table[ids.flip(1)]), reference, "float32", **tensors)


@pytest.mark.parametrize(
    "largest", [lambda x: x.max(-1)[0], lambda x: x.topk(1)[0], lambda x: x.sort()[0][..., 1]], ids=range(3)
)
def test_the_largest_value_may_carry_the_error_of_the_loser_of_a_tie(largest):
    def reference(x):
        zero = (x + 100) * 3 - 300 - 3 * x  # but for its rounding
        return largest(torch.stack([1e-4 * zero + 1e-12, zero], -1))

    x = torch.randn(50, 20)
    assert check(reference, reference, torch.float32, x=x) is None
    assert check(lambda x: reference(x) + 1e-2, reference, torch.float32, x=x)


def test_a_stable_sort_of_exact_values_has_no_ties():
    x, swapped = torch.tensor([3, 1, 1]), torch.tensor([2, 1, 0])
    assert check(lambda x: swapped, lambda x: x.argsort(), BF16, x=x) is None
    assert check(lambda x: swapped, lambda x: x.argsort(stable=True), BF16, x=x)


def test_a_hidden_tie_leaves_only_its_row_unjudged():
    tensors = {"x": torch.tensor([[0.0] * 200, [1.0] + [0.0] * 199]), "table": torch.randn(200, 3)}
    derived = derived_from(lambda x, table: table[x.argmax(-1)], "float32", **tensors)
    assert fault(derived, {"out": tensors["table"][[123, 0]]}, tensors) is None
    assert derived.expected["out"].judged.tolist() == [[False] * 3, [True] * 3]
    assert fault(derived, {"out": tensors["table"][[123, 1]]}, tensors)


@pytest.mark.parametrize(("codes", "valid"), [([2, 1], True), ([3, 1], True), ([1, 1], False), ([2, 2], False)])
def test_a_code_may_differ_only_at_a_tie_and_towards_it(codes, valid):
    result, x = torch.tensor(codes, dtype=torch.int8), torch.tensor([7.5, 4.4])
    assert (check(lambda x: result, lambda x: (x / 3).round().to(torch.int8), "float32", x=x) is None) == valid


def test_a_threshold_may_be_compared_in_float32():
    x = torch.linspace(0.25, 0.35, 200).to(BF16)
    assert check(lambda x: x * (x.float() > 0.3), lambda x: x * (x > 0.3), BF16, x=x) is None
    assert check(lambda x: x * (x.float() > 0.305), lambda x: x * (x > 0.3), BF16, x=x)
    assert check(lambda x: x * (x >= 0.25), lambda x: x * (x > 0.25), BF16, x=x)


def test_a_mask_from_float_positions_has_no_ties():
    def masked(shift):
        return lambda x: x * (torch.arange(8.0)[:, None] - torch.arange(8.0) + shift >= 0)

    assert check(masked(-1), masked(0), BF16, x=torch.randn(8, 8).to(BF16))
