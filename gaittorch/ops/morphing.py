"""Masks that lie between two frames."""

import torch
from torch import Tensor

from gaittorch.ops.filters import dilate, erode

_MAX_DISTANCE = 3


def morph(first: Tensor, second: Tensor, share: Tensor) -> Tensor:
    """Move each outline of ``first`` part of the way to that of ``second``.

    Args:
        first, second: Masks as uint8, 0 or 1, shape (N, H, W).
        share: From 0, which gives ``first``, to 1, which gives ``second``, shape (N,).

    >>> first, second = torch.tensor([[[[1, 0, 0, 0]]], [[[1, 1, 1, 0]]]], dtype=torch.uint8)
    >>> morph(first, second, torch.tensor([0.5])).tolist()
    [[[1, 1, 0, 0]]]
    """
    distance = _signed_distance(first).lerp_(_signed_distance(second), share[:, None, None])
    return (distance > 0).view(torch.uint8)


def _signed_distance(masks: Tensor) -> Tensor:
    """Pixels from the outline, positive inside, up to about ``_MAX_DISTANCE``."""
    grown, shrunk, layers = masks, masks, masks.clone()
    for _ in range(_MAX_DISTANCE):
        grown, shrunk = dilate(grown, 1), erode(shrunk, 1)
        layers += grown + shrunk
    return layers.float().sub_(_MAX_DISTANCE + 0.5)
