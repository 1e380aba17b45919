"""Conversion between any two dtypes."""
