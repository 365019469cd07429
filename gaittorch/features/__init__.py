"""A method's features for a whole data set, and their cache."""

from gaittorch.features.cache import Cache
from gaittorch.features.features import Features

__all__ = ["Cache", "Features"]
