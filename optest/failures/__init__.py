"""Failing cases, saved so that `optest replay` can run them again."""
