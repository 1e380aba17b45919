"""Max and average pooling over height and width."""
