"""Stateless batched tensor functions. Results are on the device of the input.

Sequences of unequal length are laid end to end, with a vector of their lengths.
"""

from gaittorch.ops import patterns
from gaittorch.ops.alignment import Geometry, align, locate_body
from gaittorch.ops.bits import PackedMasks, pack_masks
from gaittorch.ops.cycles import gait_cycles, gait_period
from gaittorch.ops.gei import crop_to_body, energy_image
from gaittorch.ops.patterns import fuzzy_lbp, lbp
from gaittorch.ops.regions import body_regions

KERNELS = (patterns.KERNEL,)

__all__ = [
    "KERNELS",
    "Geometry",
    "PackedMasks",
    "align",
    "body_regions",
    "crop_to_body",
    "energy_image",
    "fuzzy_lbp",
    "gait_cycles",
    "gait_period",
    "lbp",
    "locate_body",
    "pack_masks",
]
