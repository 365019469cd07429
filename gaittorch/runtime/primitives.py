"""What the files of ``kernels/`` share. These functions are compiled along with their callers."""

from typing import Any

import numpy as np

Array = Any
"""A NumPy array under Numba, and a CuPy array under CuPy's JIT."""
Real = Any
"""A float32. A plain Python float would make the arithmetic around it float64."""

ZERO, HALF, ONE = np.float32(0), np.float32(0.5), np.float32(1)


def at(index: Any) -> Any:
    """An index that Numba knows is not negative. Allowing for that stops loops vectorising."""
    return np.uint64(index)


def clamp(value: Real, low: Real, high: Real) -> Real:
    """It keeps NaN, on which the two compilers' ``min`` and ``max`` differ."""
    return low if value < low else (high if value > high else value)


def magnitude(a: Real, b: Real, c: Real, d: Real) -> Real:
    """It is 0 only if all four are."""
    return np.abs(a) + np.abs(b) + np.abs(c) + np.abs(d)


def count_bits(word: int) -> int:
    """The set bits of an int64 that is not negative. Compilers know this as one instruction."""
    pairs = word - ((word >> 1) & 0x5555555555555555)
    nibbles = (pairs & 0x3333333333333333) + ((pairs >> 2) & 0x3333333333333333)
    octets = np.uint64((nibbles + (nibbles >> 4)) & 0x0F0F0F0F0F0F0F0F)
    return np.int64((octets * np.uint64(0x0101010101010101)) >> np.uint64(56))  # type: ignore[return-value]


def lowest_bit(word: int) -> int:
    """The place of the lowest set bit."""
    return count_bits(~word & (word - 1))
