"""Fitting a method once, and keeping the result as a model."""

from gaittorch.training.embedding import extract
from gaittorch.training.model import Model
from gaittorch.training.training import train

__all__ = ["Model", "extract", "train"]
