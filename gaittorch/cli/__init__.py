"""The command line: argument parsing and printing only."""

import atexit
import gc
import signal
import sys
from importlib import import_module

from gaittorch.cli.program import app, show
from gaittorch.runtime.errors import GaitError

# Each adds its commands, in the order of the help.
for _name in "datasets", "experiments", "people", "machine":
    import_module(f"gaittorch.cli.{_name}")

__all__ = ["app", "main"]


def main() -> None:
    atexit.register(_skip_last_collection)
    # As an exception, a request to stop also removes temporary copies of people's frames.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        app(prog_name="gaittorch")
    except GaitError as error:
        message = str(error)
    except OSError as error:
        message = f"{error.filename}: {error.strerror}." if error.filename else str(error)
    except (MemoryError, RuntimeError) as error:
        message = _machine_fault(error)
    show(f"error: {message}", error=True)
    sys.exit(1)


def _skip_last_collection() -> None:
    """Walking all of PyTorch and SciPy at exit takes 0.6 s, a sixth of a short command."""
    if "triton" not in sys.modules:  # Its bindings would print each uncollected object as a leak.
        gc.freeze()


def _machine_fault(error: MemoryError | RuntimeError) -> str:
    """The message for running out of memory or for a GPU's failure. A bug is raised again."""
    import torch

    # The CPU's allocator alone has no exception type of its own.
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "CPUAllocator" in str(error):
        return f"out of memory. Set a smaller --memory, or use less data. ({error})"
    if isinstance(error, torch.AcceleratorError):
        return (
            f"the GPU failed ({str(error).splitlines()[0]}). Run `gaittorch doctor`, and try "
            "GAITTORCH_KERNELS=0 or --device cpu."
        )
    raise error
