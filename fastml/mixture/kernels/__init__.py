"""Numba kernels for Gaussian mixtures."""
