"""Convolution, bias, residual add and activation in one pass, for inference."""
