"""VGG, with and without batch norm, under timm's head or torchvision's."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from ..core.dtypes import Shape
from .program import Program

_GRID = 7  # the first fully connected layer reads 7x7 positions
_DEPTHS = {11: (1, 1, 2, 2, 2), 13: (2, 2, 2, 2, 2), 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}
_TIMM_HEAD = ("pre_logits.fc1", "pre_logits.fc2", "head.fc")
_TORCHVISION_HEAD = ("classifier.0", "classifier.3", "classifier.6")


@dataclass(frozen=True)
class Vgg:
    name: str
    depths: tuple[int, ...]  # convolutions before each pool
    normalized: bool
    head: tuple[str, str, str]
    smallest_image = 32  # five pools halve it
    biases_before_norms = True

    @property
    def layers(self) -> set[str]:
        names = {name for stage in self._stages() for pair in stage for name in pair if name}
        return names | set(self.head)

    def build(self, program: Program) -> None:
        buffers = itertools.cycle(("even", "odd"))
        for stage in self._stages():
            for conv, norm in stage:
                program.conv(conv, 3, next(buffers), norm=norm)
            program.pool(next(buffers), 2, strides=2, pooling_type="max")
        # timm slides its head over a larger grid and averages; torchvision pools the grid to 7x7.
        grid = _at_least_the_grid if self.head == _TIMM_HEAD else _GRID
        program.pool(next(buffers), grid, adaptive=True, pooling_type="avg")
        program.conv(self.head[0], _GRID, next(buffers), dense=True)
        program.conv(self.head[1], 1, next(buffers), dense=True)
        program.pool(next(buffers), 1, global_pooling=True, pooling_type="avg")
        program.conv(self.head[2], 1, next(buffers), dense=True, relu=False)

    def _stages(self) -> Iterator[list[tuple[str, str | None]]]:
        """Names of each convolution and its norm. Every relu and pool takes up a number too."""
        step, start = 3 if self.normalized else 2, 0
        for depth in self.depths:
            yield [
                (f"features.{i}", f"features.{i + 1}" if self.normalized else None)
                for i in range(start, start + depth * step, step)
            ]
            start += depth * step + 1


def _at_least_the_grid(shape: Shape) -> Shape:
    return max(shape[1], _GRID), max(shape[2], _GRID)


VGGS = tuple(
    Vgg(f"vgg{size}{'_bn' * normalized}", depths, normalized, head)
    for size, depths in _DEPTHS.items()
    for normalized in (False, True)
    for head in (_TIMM_HEAD, _TORCHVISION_HEAD)
)
