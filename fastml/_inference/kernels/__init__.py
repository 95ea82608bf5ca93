"""Numba kernels for influence functions and the bootstrap."""
