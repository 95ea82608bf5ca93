"""Numba kernels that check and encode input."""
