"""Paper reproductions and benchmarks. Run each from the checkout, as ``python -m eval.NAME``."""
