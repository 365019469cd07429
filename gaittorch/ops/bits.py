"""Masks at one bit a pixel, and counting that works on 64 of them at once."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from gaittorch.runtime.errors import InputError


@dataclass(frozen=True)
class PackedMasks:
    """Binary images, as ``numpy.packbits(masks, axis=-1, bitorder="little")`` lays them out.

    Args:
        bits: uint8 of shape (F, H, ceil(width / 8)).
        width: Pixels in each row.

    Example:
        >>> import torch
        >>> from gaittorch import ops
        >>> masks = ops.PackedMasks(torch.zeros(10, 64, 6, dtype=torch.uint8), width=44)
        >>> masks[:3].shape
        (3, 64, 44)
    """

    bits: Tensor
    width: int

    def __post_init__(self) -> None:
        if self.bits.dtype != torch.uint8 or self.bits.shape[2:] != (math.ceil(self.width / 8),):
            raise InputError(f"{tuple(self.bits.shape)} is not packed masks of width {self.width}.")

    @property
    def shape(self) -> tuple[int, int, int]:
        """The shape of the unpacked masks, (F, H, W)."""
        return self.bits.shape[0], self.bits.shape[1], self.width

    @property
    def device(self) -> torch.device:
        """The device that holds the bits."""
        return self.bits.device

    def __getitem__(self, index: Tensor | slice | tuple[Tensor | slice, Tensor]) -> "PackedMasks":
        """Pick frames, or frames and rows."""
        return PackedMasks(self.bits[index], self.width)

    def unpack(self) -> Tensor:
        """Give each pixel a byte again.

        Returns:
            The masks as bool, shape (F, H, W).

        Example:
            >>> import torch
            >>> from gaittorch import ops
            >>> ops.PackedMasks(torch.tensor([[[0b101]]], dtype=torch.uint8), width=4).unpack()
            tensor([[[ True, False,  True, False]]])
        """
        words = spread_bytes(self.device).index_select(0, self.bits.flatten().int())
        return words.view(self.bits.shape).view(torch.bool)[..., : self.width]


def mask_bytes(masks: Tensor) -> Tensor:
    """Bools as uint8 of 0 and 1. A True that came from Pillow is 255 in memory."""
    return masks.view(torch.uint8).clamp(max=1)


def padded_pixels(masks: PackedMasks) -> Tensor:
    """Contiguous uint8 pixels of 0 and 1, with blank columns up to a multiple of eight."""
    return PackedMasks(masks.bits, 8 * masks.bits.shape[2]).unpack().contiguous().view(torch.uint8)


def spread_bytes(device: torch.device) -> Tensor:
    """For each possible byte, the int64 whose eight bytes are its eight bits."""
    byte, bit = torch.arange(256, device=device), torch.arange(8, device=device)
    return (((byte[:, None] >> bit) & 1) << (8 * bit)).sum(1)


def pack_masks(masks: Tensor) -> PackedMasks:
    """Store masks at one bit a pixel.

    Args:
        masks: Shape (F, H, W). Any pixel that is not zero is set.

    Returns:
        The masks in an eighth of the bytes, as most operations here can take them.

    Example:
        >>> import torch
        >>> from gaittorch import ops
        >>> ops.pack_masks(torch.ones(10, 64, 44, dtype=torch.bool)).bits.shape
        torch.Size([10, 64, 6])
    """
    if not isinstance(masks, Tensor) or masks.ndim != 3:
        raise InputError("masks must be a tensor of shape (N, H, W).")
    count, height, width = masks.shape
    padded = masks.new_zeros(count, height, 8 * math.ceil(width / 8), dtype=torch.uint8)
    padded[..., :width] = mask_bytes(masks.bool())
    # One product moves the lowest bit of each of eight bytes into the top byte.
    gathered = padded.view(torch.int64) * 0x0102040810204080
    return PackedMasks((gathered >> 56).to(torch.uint8), width)
