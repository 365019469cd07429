"""The faster route that large products take on a CPU, against PyTorch's plain call."""

import pytest
import torch

from gaittorch.ops.products import inner_products


@pytest.mark.parametrize("rows", [0, 1, 2, 63, 64, 200])
@pytest.mark.parametrize("shape", [(1037, 1024), (5, 250_000), (9, 11)])
def test_inner_products_are_the_matrix_product(rows, shape, device):
    first, second = torch.randn(rows, shape[1], device=device), torch.randn(shape, device=device)
    result = inner_products(first, second)
    assert result.is_contiguous()
    expected = (first.double() @ second.double().T).float()
    torch.testing.assert_close(result, expected, rtol=0, atol=1e-4 * shape[1] ** 0.5)
