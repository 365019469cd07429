"""Protocols as data, running them, and their results."""

from gaittorch.evaluation.demonstration import demo
from gaittorch.evaluation.diagnosis import doctor
from gaittorch.evaluation.pictures import preview
from gaittorch.evaluation.protocols import PROTOCOLS, Protocol
from gaittorch.evaluation.results import Result, compare
from gaittorch.evaluation.runs import evaluate, sweep

__all__ = [
    "PROTOCOLS",
    "Protocol",
    "Result",
    "compare",
    "demo",
    "doctor",
    "evaluate",
    "preview",
    "sweep",
]
