"""Small separable filters on batches of images, shape (N, H, W).

Unlike kornia's, they take whole numbers, and repeat the border without a padded copy.
"""

import torch
from torch import Tensor

from gaittorch.ops.bits import PackedMasks, padded_pixels
from gaittorch.ops.frames import Frames, check_images, kernel_pixels, levels, stored_values
from gaittorch.runtime.item_kernels import ItemKernel, Workspace
from gaittorch.runtime.kernels import example_values


def smooth(images: Frames) -> Tensor:
    """Blur with [1, 2, 1] / 4 along both axes. The border repeats outward.

    Args:
        images: Shape (N, H, W). Bool and packed masks count as 0 and 255.

    Returns:
        Floats of the same shape.

    Example:
        >>> import torch
        >>> from gaittorch import ops
        >>> ops.smooth(torch.tensor([[[0.0, 0.0, 8.0, 0.0, 0.0]]]))
        tensor([[[0., 2., 4., 2., 0.]]])
    """
    check_images(images, "images")
    if not KERNEL.accepts(stored_values(images)):
        return binomial_sums(levels(images)) / 16

    count, height, width = images.shape
    if isinstance(images, PackedMasks):
        pixels, scale = padded_pixels(images), 255 / 16
    else:
        pixels, scale = kernel_pixels(images), 1 / 16
    smoothed = pixels.new_empty(count, height, width, dtype=torch.float32)
    KERNEL.launch(count * height, pixels, scale, Workspace(torch.float32, width + 2), smoothed)
    return smoothed


def binomial_sums(images: Tensor) -> Tensor:
    """Sixteen times :func:`smooth`, which whole numbers hold exactly."""
    for dim in 1, 2:
        before, after = _neighbours(images, dim)
        images = before + after + 2 * images
    return images


def gradients(images: Tensor) -> tuple[Tensor, Tensor]:
    """``dx`` and ``dy``: the next pixel less the previous one. They are 0 on the border."""
    dx, dy = torch.zeros_like(images), torch.zeros_like(images)
    dx[:, :, 1:-1] = images[:, :, 2:] - images[:, :, :-2]
    dy[:, 1:-1] = images[:, 2:] - images[:, :-2]
    return dx, dy


def dilate(images: Tensor, radius: int, *, radius_y: int | None = None) -> Tensor:
    """The maximum within ``radius`` pixels, or within ``radius_y`` of them vertically."""
    for dim in [2] * radius + [1] * (radius if radius_y is None else radius_y):
        images = torch.maximum(*_neighbours(images, dim)).maximum(images)
    return images


def erode(images: Tensor, radius: int, *, radius_y: int | None = None) -> Tensor:
    """The minimum, likewise. What lies outside the image does not count."""
    for dim in [2] * radius + [1] * (radius if radius_y is None else radius_y):
        images = torch.minimum(*_neighbours(images, dim)).minimum(images)
    return images


def _neighbours(images: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """The pixel before each, and the one after it. On the border, that is the pixel itself."""
    size = images.shape[dim]
    padded = torch.cat([images.narrow(dim, 0, 1), images, images.narrow(dim, size - 1, 1)], dim)
    return padded.narrow(dim, 0, size), padded.narrow(dim, 2, size)


KERNEL = ItemKernel("filters", "smooth", lambda device: smooth(example_values(device, 2, 5, 7)))
