"""Stateless batched tensor functions. Results are on the device of the input.

Sequences of unequal length are laid end to end, with a vector of their lengths.
"""

from gaittorch.ops.alignment import Geometry, align, locate_body
from gaittorch.ops.bits import PackedMasks, pack_masks
from gaittorch.ops.cycles import gait_cycles, gait_period, key_frames
from gaittorch.ops.filters import smooth
from gaittorch.ops.foreground import difference_neighbours, estimate_background, subtract_background
from gaittorch.ops.gei import crop_to_body, energy_image
from gaittorch.ops.hog import hog, orientation_histograms
from gaittorch.ops.lbp import fuzzy_lbp, lbp
from gaittorch.ops.motion import subpixel_motion
from gaittorch.ops.moving_edges import dynamic_images
from gaittorch.ops.regions import body_regions
from gaittorch.ops.signals import clipped_frames, edge_signals, resample, shape_signals
from gaittorch.ops.spectra import harmonics, periodogram, welch

__all__ = [
    "Geometry",
    "PackedMasks",
    "align",
    "body_regions",
    "clipped_frames",
    "crop_to_body",
    "difference_neighbours",
    "dynamic_images",
    "edge_signals",
    "energy_image",
    "estimate_background",
    "fuzzy_lbp",
    "gait_cycles",
    "gait_period",
    "harmonics",
    "hog",
    "key_frames",
    "lbp",
    "locate_body",
    "orientation_histograms",
    "pack_masks",
    "periodogram",
    "resample",
    "shape_signals",
    "smooth",
    "subpixel_motion",
    "subtract_background",
    "welch",
]
