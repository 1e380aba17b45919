"""ResNet and VGG in torch, straight from their tensors: the peer for tests and benchmarks."""

import itertools

import torch
from torch.nn import functional as F

RESNETS = {
    "resnet18": (False, (2, 2, 2, 2)),
    "resnet34": (False, (3, 4, 6, 3)),
    "resnet50": (True, (3, 4, 6, 3)),
    "resnet101": (True, (3, 4, 23, 3)),
    "resnet152": (True, (3, 8, 36, 3)),
}
VGGS = {11: "CPCPCCPCCPCCP", 13: "CCP" * 5, 16: "CCP" * 2 + "CCCP" * 3, 19: "CCP" * 2 + "CCCCP" * 3}


def norm(w, name, x):
    parts = ("running_mean", "running_var", "weight", "bias")
    return F.batch_norm(x, *(w[f"{name}.{part}"] for part in parts))


def resnet(w, x):
    def conv(name, norm_name, x, stride):
        kernel = w[f"{name}.weight"]
        return norm(w, norm_name, F.conv2d(x, kernel, None, stride, kernel.shape[-1] // 2))

    x = F.max_pool2d(conv("conv1", "bn1", x, 2).relu_(), 3, 2, 1)
    for stage in range(1, 5):
        for block in (f"layer{stage}.{index}" for index in itertools.count()):
            if f"{block}.conv1.weight" not in w:
                break
            stride = 2 if stage > 1 and block.endswith(".0") else 1
            strides = (1, stride, 1) if f"{block}.conv3.weight" in w else (stride, 1)
            y = x
            for i, step in enumerate(strides, 1):
                y = conv(f"{block}.conv{i}", f"{block}.bn{i}", y if i == 1 else y.relu_(), step)
            if f"{block}.downsample.0.weight" in w:
                x = conv(f"{block}.downsample.0", f"{block}.downsample.1", x, stride)
            x = y.add_(x).relu_()
    return F.linear(x.mean((2, 3)), w["fc.weight"], w["fc.bias"])


def vgg(w, x, size):
    index, normalized = 0, "features.1.running_var" in w
    for layer in VGGS[size]:
        if layer == "P":
            x, index = F.max_pool2d(x, 2), index + 1
            continue
        x = F.conv2d(x, w[f"features.{index}.weight"], w[f"features.{index}.bias"], padding=1)
        x = (norm(w, f"features.{index + 1}", x) if normalized else x).relu()
        index += 2 + normalized
    if "head.fc.weight" in w:
        x = F.adaptive_avg_pool2d(x, [max(7, side) for side in x.shape[2:]])
        for name in "pre_logits.fc1", "pre_logits.fc2":
            x = F.conv2d(x, w[f"{name}.weight"], w[f"{name}.bias"]).relu()
        return F.linear(x.mean((2, 3)), w["head.fc.weight"], w["head.fc.bias"])
    x = F.adaptive_avg_pool2d(x, 7).flatten(1)
    for name in "classifier.0", "classifier.3":
        x = F.linear(x, w[f"{name}.weight"], w[f"{name}.bias"]).relu()
    return F.linear(x, w["classifier.6.weight"], w["classifier.6.bias"])


class Seeded(dict):
    """Narrow networks with seeded weights, scaled so that activations stay near 1."""

    def __init__(self):
        self.generator = torch.Generator().manual_seed(0)

    def layer(self, name, *shape, bias=False):
        weight = torch.randn(shape, generator=self.generator)
        self[f"{name}.weight"] = weight * (2 / weight[0].numel()) ** 0.5
        if bias:
            self[f"{name}.bias"] = 0.1 * torch.randn(shape[0], generator=self.generator)

    def norm(self, name, count, gain=1.0):
        for part, centre in ("weight", gain), ("bias", 0), ("running_mean", 0), ("running_var", 1):
            self[f"{name}.{part}"] = centre + 0.1 * torch.rand(count, generator=self.generator)
        self[f"{name}.num_batches_tracked"] = torch.tensor(1)


def seeded_resnet(name):
    bottleneck, depths = RESNETS[name]
    w, channels = Seeded(), 4
    w.layer("conv1", channels, 3, 7, 7)
    w.norm("bn1", channels)
    for stage, depth in enumerate(depths):
        width = 4 << stage
        path = [(width, 1), (width, 3), (4 * width, 1)] if bottleneck else [(width, 3)] * 2
        for index in range(depth):
            block, source = f"layer{stage + 1}.{index}", channels
            for i, (count, size) in enumerate(path, 1):
                w.layer(f"{block}.conv{i}", count, channels, size, size)
                w.norm(f"{block}.bn{i}", count, 0.05 if i == len(path) else 1)
                channels = count
            if source != channels:
                w.layer(f"{block}.downsample.0", channels, source, 1, 1)
                w.norm(f"{block}.downsample.1", channels)
    w.layer("fc", 10, channels, bias=True)
    return dict(w)


def seeded_vgg(size, normalized, layout):
    w, index, channels = Seeded(), 0, 3
    for layer in VGGS[size]:
        if layer == "C":
            w.layer(f"features.{index}", 16, channels, 3, 3, bias=True)
            if normalized:
                w.norm(f"features.{index + 1}", 16)
            channels = 16
        index += 1 if layer == "P" else 2 + normalized
    head = {
        "timm": {
            "pre_logits.fc1": (24, 16, 7, 7),
            "pre_logits.fc2": (24, 24, 1, 1),
            "head.fc": (10, 24),
        },
        "torchvision": {
            "classifier.0": (24, 784),
            "classifier.3": (24, 24),
            "classifier.6": (10, 24),
        },
    }
    for name, shape in head[layout].items():
        w.layer(name, *shape, bias=True)
    return dict(w)
