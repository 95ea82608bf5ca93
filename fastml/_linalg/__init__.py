"""Small matrix products, factorizations and layouts, without BLAS."""
