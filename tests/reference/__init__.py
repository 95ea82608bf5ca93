"""Naive versions of everything, written from the definitions. They import nothing from fastml."""
