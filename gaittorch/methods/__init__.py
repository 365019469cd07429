"""The contract that all methods share, and the methods that have names."""

from gaittorch.methods.contract import ClassifierMethod, Method, Traits, traits_of
from gaittorch.methods.dynamics import Dynamics
from gaittorch.methods.fused import Fused
from gaittorch.methods.gei import EnergyImage, EnergyImageLda, NearestEnergyImage
from gaittorch.methods.lbp import PatternSvm
from gaittorch.methods.registry import METHODS, MethodLike, create, register
from gaittorch.methods.settings import learning
from gaittorch.methods.stps import SignatureSpectrum, TimeSpectra, TimeSpectraMlp

__all__ = [
    "METHODS",
    "ClassifierMethod",
    "Dynamics",
    "EnergyImage",
    "EnergyImageLda",
    "Fused",
    "Method",
    "MethodLike",
    "NearestEnergyImage",
    "PatternSvm",
    "SignatureSpectrum",
    "TimeSpectra",
    "TimeSpectraMlp",
    "Traits",
    "create",
    "learning",
    "register",
    "traits_of",
]
