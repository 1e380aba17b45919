"""The element-by-element sum of any number of arrays, on the kernels of elementwise_add."""
