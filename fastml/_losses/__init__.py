"""Weighted sums of a loss over rows."""
