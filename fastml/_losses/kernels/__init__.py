"""Each loss's value and derivative, and the Numba kernels that sum them."""
