"""Memory-bound kernels move 16 bytes an instruction; the compiler is free to split such a move."""

import re

import pytest

from optest_kernels.backends.cuda import launch
from optest_kernels.core import nvrtc, registry

_FULL = r"\.(?:v4\.[fub]32|v2\.[fub]64)"


def _ptx(op, kernel):
    if reason := nvrtc.missing():
        pytest.skip(reason)
    registry.variants(registry.op(op))  # imports its kernels
    (source,) = (each for each in launch.sources() if kernel in each.instances)
    return nvrtc.compile_program(source.program([kernel]), "sm_90").ptx


def _full_moves(ptx):
    return tuple(len(re.findall(rf"\b{way}\.global[.\w]*{_FULL}", ptx)) for way in ("ld", "st"))


@pytest.mark.parametrize(
    ("op", "kernel", "loads", "stores"),
    [
        ("relu", "relu<__half>", 2, 2),
        ("relu", "relu<float>", 2, 2),
        ("elementwise_add", "add<__half>", 4, 2),
        ("elementwise_add", "add<float>", 4, 2),
        ("cast", "cast<float>", 20, 12),  # two for each target no wider, and each no narrower
        ("pool2d", "small_max<__half, 8>", 9, 1),
        ("pool2d", "small_average<float, 4>", 9, 1),
        ("crop_mirror_normalize", "rgb_crops<__half>", 0, 11),  # planes 4, pixels 3, padded 4
    ],
)
def test_packs_move_whole_and_no_index_is_divided(op, kernel, loads, stores):
    ptx = _ptx(op, kernel)
    found_loads, found_stores = _full_moves(ptx)
    assert found_loads >= loads
    assert found_stores >= stores
    assert not re.search(r"\b(div|rem)\.[su]64", ptx)


def test_a_scalar_kernel_shows_no_full_moves():
    assert _full_moves(_ptx("pool2d", "small_max<__half, 1>")) == (0, 0)
