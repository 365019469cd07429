"""The command line: argument parsing and printing only."""

import signal
import sys
import warnings

from gaittorch.cli import machine as machine  # Importing these adds their commands.
from gaittorch.cli import people as people
from gaittorch.cli.commands import app, show
from gaittorch.runtime.errors import GaitError


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    # As an exception, a request to stop also removes temporary copies of people's frames.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        app(prog_name="gaittorch")
    except GaitError as error:
        message = str(error)
    except OSError as error:
        message = f"{error.filename}: {error.strerror}." if error.filename else str(error)
    except (MemoryError, RuntimeError) as error:
        # PyTorch's CPU allocator raises a plain RuntimeError.
        if isinstance(error, RuntimeError) and "memory" not in str(error):
            raise
        message = f"out of memory. Set a smaller --memory, or use less data. ({error})"
    show(f"error: {message}", error=True)
    sys.exit(1)
