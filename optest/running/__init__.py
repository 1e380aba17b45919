"""Calls kernels: in guarded memory, on other libraries' arrays, in this process or in a child."""
