"""Named methods, the contract that they share, and feature extraction."""

from gaittorch.methods.catalogue import METHODS, MethodLike, create
from gaittorch.methods.contract import ClassifierMethod, Method
from gaittorch.methods.extraction import extract
from gaittorch.methods.features import Features
from gaittorch.methods.saved import Model
from gaittorch.methods.settings import read_settings

__all__ = [
    "METHODS",
    "ClassifierMethod",
    "Features",
    "Method",
    "MethodLike",
    "Model",
    "create",
    "extract",
    "read_settings",
]
