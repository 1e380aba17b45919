"""Checks every variant of a compute kernel."""
