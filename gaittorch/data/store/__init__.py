"""Aligned frames on disk: packing, opening and exporting them."""
