"""Repeat the launches pickled on standard input, with the library that the argument names.

This runs under a preloaded sanitizer, where importing PyTorch would take most of the time.
"""

import ctypes
import pickle
import sys

library, malloc = ctypes.CDLL(sys.argv[1]), ctypes.CDLL(None).malloc
malloc.restype = ctypes.c_void_p


def stored(data, pointer):
    """The address of an argument. Each has a block of exactly its size, so any overrun shows."""
    address = ctypes.memmove(malloc(len(data)), data, len(data))
    return stored(bytes(ctypes.c_void_p(address)), False) if pointer else address


for name, sizes, arguments in pickle.load(sys.stdin.buffer):
    addresses = [stored(*argument) for argument in arguments]
    library[f"run_{name}"](*sizes, (ctypes.c_void_p * len(addresses))(*addresses))
    print(name)
