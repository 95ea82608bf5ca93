"""Numba kernels for K-Means."""
