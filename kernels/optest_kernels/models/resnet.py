"""ResNet, with the stride on a bottleneck's 3x3 convolution, as timm and torchvision have it."""

from collections.abc import Iterator
from dataclasses import dataclass

from .program import Program

_BASIC, _BOTTLENECK = (3, 3), (1, 3, 1)  # filter sizes along a block


@dataclass(frozen=True)
class ResNet:
    name: str
    sizes: tuple[int, ...]
    depths: tuple[int, ...]  # blocks in each stage
    smallest_image = 1
    biases_before_norms = False  # a file that has one is of some other ResNet, such as Caffe's

    @property
    def layers(self) -> set[str]:
        convolutions = range(1, len(self.sizes) + 1)
        return {
            "conv1",
            "fc",
            *(f"{block}.conv{i}" for block, _ in self._blocks() for i in convolutions),
        }

    def build(self, program: Program) -> None:
        program.conv("conv1", 7, "branch1", norm="bn1", stride=2)
        program.pool("trunk0", 3, strides=2, paddings=1, pooling_type="max")
        for block, stride in self._blocks():
            self._block(program, block, stride)
        program.pool("branch1", 1, global_pooling=True, pooling_type="avg")
        program.conv("fc", 1, "branch2", relu=False, dense=True)

    def _blocks(self) -> Iterator[tuple[str, int]]:
        for stage, depth in enumerate(self.depths, 1):
            for index in range(depth):
                yield f"layer{stage}.{index}", 2 if index == 0 and stage > 1 else 1

    def _block(self, program: Program, block: str, stride: int) -> None:
        """The last convolution adds into the trunk in place."""
        source = trunk = program.latest
        last = len(self.sizes)
        if stride > 1 or (block == "layer1.0" and self.sizes == _BOTTLENECK):
            trunk = "trunk1" if source == "trunk0" else "trunk0"
            shortcut = f"{block}.downsample"
            program.conv(f"{shortcut}.0", 1, trunk, norm=f"{shortcut}.1", stride=stride, relu=False)
        for i, size in enumerate(self.sizes, 1):
            program.conv(
                f"{block}.conv{i}",
                size,
                trunk if i == last else f"branch{i}",
                norm=f"{block}.bn{i}",
                stride=stride if i == self.sizes.index(3) + 1 else 1,
                source=source if i == 1 else None,
                residual=trunk if i == last else None,
            )


RESNETS = (
    ResNet("resnet18", _BASIC, (2, 2, 2, 2)),
    ResNet("resnet34", _BASIC, (3, 4, 6, 3)),
    ResNet("resnet50", _BOTTLENECK, (3, 4, 6, 3)),
    ResNet("resnet101", _BOTTLENECK, (3, 4, 23, 3)),
    ResNet("resnet152", _BOTTLENECK, (3, 8, 36, 3)),
)
