"""Compilation, the disk cache, threads and vectors."""
