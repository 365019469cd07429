"""The version of the preparation, by which packed frames are known to be up to date."""

PREPARATION_VERSION = 2
"""Raise it when the same files would pack into other frames, labels or skips. A test checks."""
