"""Numba kernels for threshold counts, and each ranking metric's term."""
