"""Decides whether a result is right, from the reference's values and their noise."""
