"""Scoring methods under a protocol, and the results."""

from gaittorch.evaluation.comparison import Comparison
from gaittorch.evaluation.results import Result
from gaittorch.evaluation.runs import compare, evaluate, sweep
from gaittorch.protocols import PROTOCOLS, Protocol

__all__ = ["PROTOCOLS", "Comparison", "Protocol", "Result", "compare", "evaluate", "sweep"]
