"""Intervals and p-values, from influence functions or the bootstrap."""
