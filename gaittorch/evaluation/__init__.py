"""Protocols and their results; training; and galleries with calibrated answers."""

from gaittorch.evaluation.demonstration import demo
from gaittorch.evaluation.diagnosis import doctor
from gaittorch.evaluation.gallery import Gallery, enroll, identify
from gaittorch.evaluation.pictures import preview
from gaittorch.evaluation.protocols import PROTOCOLS, Protocol
from gaittorch.evaluation.results import Comparison, Result
from gaittorch.evaluation.runs import compare, evaluate, sweep
from gaittorch.evaluation.throughput.benchmark import bench
from gaittorch.evaluation.training import train

__all__ = [
    "PROTOCOLS",
    "Comparison",
    "Gallery",
    "Protocol",
    "Result",
    "bench",
    "compare",
    "demo",
    "doctor",
    "enroll",
    "evaluate",
    "identify",
    "preview",
    "sweep",
    "train",
]
