"""Errors, devices, the memory budget, files, worker processes and the kernel launcher."""
