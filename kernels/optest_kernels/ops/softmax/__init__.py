"""Softmax, alone and with the cross-entropy loss."""
