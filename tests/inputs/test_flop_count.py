import pytest
import torch
import torch.nn.functional as F

from runner.ops.builders.run_count import RunCount

X = torch.randn(1, 2, 8, 4)


@pytest.mark.parametrize(
    ("function", "terms"),
    [
        (lambda: (X @ X.mT).exp(), 2 * 8 * 8 * 4),
        (lambda: F.linear(X, X[0, 0], X[0, 0, :, 0]), 2 * 8 * 8 * 4),
        (lambda: torch.einsum("bhld,bhmd->bhlm", X, X), 2 * 8 * 8 * 4),
        (lambda: X[0, 0] @ X[0, 0, 0], 8 * 4),
        (lambda: F.scaled_dot_product_attention(X, X, X), 2 * 2 * 8 * 8 * 4),
        (lambda: F.conv2d(X, torch.ones(5, 2, 3, 3)), 5 * 6 * 2 * 2 * 9),
        (lambda: F.conv_transpose2d(X, torch.ones(2, 5, 3, 3)), 2 * 8 * 4 * 5 * 9),
        (lambda: X * X, 0),
    ],
)
def test_each_term_of_a_product_counts_twice(function, terms):
    with RunCount() as flops:
        function()
    assert flops.flops == 2 * terms
