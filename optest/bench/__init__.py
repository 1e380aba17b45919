"""Checks, then times, each variant beside a memory copy and the installed peers."""
