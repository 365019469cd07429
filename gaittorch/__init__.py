"""Recognise people by their walk: a GPU gait-recognition engine in PyTorch."""

import lazy_loader

__version__ = "0.1.0"

# The names in __init__.pyi load on first use, so that `gaittorch --help` does not wait for PyTorch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
