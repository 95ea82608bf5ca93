"""Numba kernels for sorting and grouping."""
