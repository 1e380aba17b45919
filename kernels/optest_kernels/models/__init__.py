"""Whole networks on our operators: ResNet and VGG for inference, LeNet for training."""

from .lenet import LeNet
from .loading import load
from .network import Network

__all__ = ["LeNet", "Network", "load"]
