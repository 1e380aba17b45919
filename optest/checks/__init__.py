"""Judges a kernel against its float64 reference, with bounds derived from the dtypes."""
