"""Masks at one bit a pixel, and counting that works on 64 of them at once."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from gaittorch.ops.segments import segment_sum, windows
from gaittorch.runtime.errors import InputError


@dataclass(frozen=True)
class PackedMasks:
    """Binary images, as ``numpy.packbits(masks, axis=-1, bitorder="little")`` lays them out.

    Attributes:
        bits: uint8 of shape (F, H, ceil(width / 8)).
    """

    bits: Tensor
    width: int

    def __post_init__(self) -> None:
        if self.bits.dtype != torch.uint8 or self.bits.shape[2:] != (-(-self.width // 8),):
            raise InputError(f"{tuple(self.bits.shape)} is not packed masks of width {self.width}.")

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.bits.shape[0], self.bits.shape[1], self.width

    @property
    def device(self) -> torch.device:
        return self.bits.device

    def __getitem__(self, index: Tensor | slice | tuple[Tensor | slice, Tensor]) -> "PackedMasks":
        """Pick frames, or frames and rows."""
        return PackedMasks(self.bits[index], self.width)

    def unpack(self) -> Tensor:
        """The masks as bool, shape (F, H, W)."""
        byte, bit = (torch.arange(count, device=self.device) for count in (256, 8))
        table = ((byte[:, None] >> bit & 1) << 8 * bit).sum(1)
        pixels = table.index_select(0, self.bits.flatten().int()).view(torch.bool)
        return pixels.view(*self.bits.shape[:2], 8 * self.bits.shape[2])[..., : self.width]


def pack_masks(masks: Tensor) -> PackedMasks:
    """Pack bool masks of shape (F, H, W)."""
    # One product moves the lowest bit of each of eight bytes into the top byte.
    gathered = as_words(masks.bool()) * 0x0102040810204080
    return PackedMasks((gathered >> 56).to(torch.uint8), masks.shape[-1])


def as_words(pixels: Tensor) -> Tensor:
    """View one-byte pixels as int64, padding the last axis with zeros to a multiple of eight."""
    pixels = pixels.view(torch.uint8)
    *strides, last = pixels.stride()
    if last != 1 or any(n % 8 for n in (*strides, pixels.shape[-1], pixels.storage_offset())):
        padded = pixels.new_zeros(*pixels.shape[:-1], -(-pixels.shape[-1] // 8) * 8)
        padded[..., : pixels.shape[-1]] = pixels
        pixels = padded
    return pixels.view(torch.int64)


def count_bytes(words: Tensor, dim: int) -> Tensor:
    """Sum words whose bytes are 0 or 1 over ``dim``, each byte by itself, into int32."""
    if (size := words.shape[dim]) > 255:  # No byte may carry into its neighbour.
        first, second = words.split((size // 2, size - size // 2), dim)
        return count_bytes(first, dim).add_(count_bytes(second, dim))
    return words.sum(dim, keepdim=True).view(torch.uint8).int()


def count_masks(masks: PackedMasks, lengths: Tensor) -> Tensor:
    """In how many frames of each sequence each pixel is set: floats of shape (N, H, W).

    The masks are never unpacked. Every fourth bit of a word is taken as a 4-bit counter, which
    can add up 15 frames; those counters are spread into bytes, which can add up 17 such sums.
    """
    _, height, row_bytes = masks.bits.shape
    words = as_words(masks.bits.flatten(1))
    for size, shifts, lanes in (15, range(4), 0x1111111111111111), (17, (0, 4), 0x0F0F0F0F0F0F0F0F):
        rows, inside, lengths = windows(lengths, size, len(words))
        block = words.index_select(0, rows.flatten()).unflatten(0, (-1, size))
        keep = inside[..., None] * lanes
        shifted = partial(torch.bitwise_right_shift, block, out=torch.empty_like(block))
        words = torch.cat([shifted(shift).bitwise_and_(keep).sum(1) for shift in shifts], 1)
    planes = segment_sum(words.view(torch.uint8).float(), lengths).unflatten(1, (8, -1))
    pixels = planes[..., : height * row_bytes].mT.reshape(len(lengths), height, 8 * row_bytes)
    return pixels[..., : masks.width]
