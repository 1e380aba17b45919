"""Multiplication by a constant, plus a constant."""
