"""The faster routes that single operations take on a CPU, against PyTorch's plain calls."""

import pytest
import torch

from gaittorch import ops
from gaittorch.ops.products import inner_products
from gaittorch.runtime import host


@pytest.mark.parametrize("rows", [0, 1, 2, 63, 64, 200])
@pytest.mark.parametrize("shape", [(1037, 1024), (5, 250_000), (9, 11)])
def test_inner_products_are_the_matrix_product(rows, shape, device):
    first, second = torch.randn(rows, shape[1], device=device), torch.randn(shape, device=device)
    result = inner_products(first, second)
    assert result.is_contiguous()
    expected = (first.double() @ second.double().T).float()
    torch.testing.assert_close(result, expected, rtol=0, atol=1e-4 * shape[1] ** 0.5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("learning", [False, True])
def test_numpys_primitives_answer_as_pytorchs(dtype, learning, device):
    values = torch.rand(3, 6, 4, dtype=dtype, device=device, requires_grad=learning)
    pairs = [
        (host.small_products(values, values.mT), values @ values.mT),
        (host.row_products(values[0], values[1, 0]), values[0] @ values[1, 0]),
        (host.row_medians(values[0]), values[0].median(1).values),
        (host.root(values), values.sqrt()),
        (host.root(values[0, 0, 0]), values[0, 0, 0].sqrt()),
    ]
    for result, expected in pairs:
        torch.testing.assert_close(result, expected)
        assert result.requires_grad == learning


def test_flat_ground_leaves_the_gradient_of_hog_finite():
    images = torch.zeros(1, 24, 24)
    images[:, 8:16, 8:16] = torch.rand(8, 8)
    ops.hog(images.requires_grad_()).sum().backward()
    assert images.grad.isfinite().all()
    assert images.grad.any()


def test_a_missing_pixel_spoils_only_its_own_image(device):
    images = torch.rand(2, 24, 24, device=device)
    images[0, 5, 5] = torch.nan
    assert ops.hog(images).isnan().any(1).tolist() == [True, False]


def test_only_zeros_are_skipped_and_only_where_they_are_many():
    places = torch.arange(6).view(2, 3)
    sparse = torch.tensor([[0, 2, 0], [torch.nan, 0, -1]])
    assert host.without_zeros(sparse)(places).tolist() == [1, 3, 5]
    assert host.without_zeros(places)(places).tolist() == [*range(6)]
