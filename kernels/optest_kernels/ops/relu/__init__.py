"""The rectifier."""
