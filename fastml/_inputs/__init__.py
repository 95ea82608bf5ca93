"""Conversion and validation of all user input."""
