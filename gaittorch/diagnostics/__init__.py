"""What this machine has, that gaittorch works on it, and how fast."""

from gaittorch.diagnostics.benchmark import bench
from gaittorch.diagnostics.demonstration import demo
from gaittorch.diagnostics.installation import doctor
from gaittorch.diagnostics.timings import Timings

__all__ = ["Timings", "bench", "demo", "doctor"]
