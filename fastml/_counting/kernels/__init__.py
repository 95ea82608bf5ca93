"""Numba kernels for counting."""
