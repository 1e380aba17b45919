"""The launcher's own logic: declarations, structs, the disk cache and the place's messages."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import optest
import optest_kernels as ok
from optest.emulator import toolchain
from optest.emulator.place import EMULATED
from optest_kernels.backends.cuda import launch, place
from optest_kernels.backends.cuda.launch import Source, Struct
from optest_kernels.backends.cuda.place import CUDA
from optest_kernels.core import cuda_program, execution, nvrtc, registry
from optest_kernels.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INT32, INT64

INNER = Struct(small=INT32, large=INT64)
OUTER = Struct(factor=FLOAT32, items=(INNER, 3))
CODE = """struct Inner { int small; long long large; };
struct Outer { float factor; Inner items[3]; };
template <class T, bool Negate> __global__ void k(Outer o, T* out, T shift, unsigned char count) {
  for (int i = 0; i < count; ++i)
    out[i] = T(o.factor) * o.items[i].small + o.items[i].large + shift;
  if (Negate) out[0] = -out[0];
}"""


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    if reason := EMULATED.missing():
        pytest.skip(reason)
    monkeypatch.setattr(launch, "_sources", [])
    (tmp_path / "k.cu").write_text(CODE)
    return Source(str(tmp_path / "cuda.py"), "k.cu").kernel("k", [(FLOAT64, True)])


def test_python_numbers_and_nested_structs_reach_the_kernel(kernel):
    outer = OUTER(factor=0.5, items=[INNER(small=2, large=2**40), INNER(small=6, large=1)])
    kernel[FLOAT64, True](1, 1, outer, out := np.empty(3), 1, 3)
    assert out.tolist() == [-(2**40) - 2, 5, 1]
    with pytest.raises(TypeError, match="is 256, which does not fit in unsigned char"):
        kernel[FLOAT64, True](1, 1, outer, out, 1, 256)
    with pytest.raises(TypeError, match="Python float"):
        kernel[FLOAT64, True](1, 1, outer, out, 1, 3.0)
    with pytest.raises(KeyError, match="no declared instance"):
        kernel[FLOAT64, False]


def test_a_struct_refuses_what_it_cannot_hold():
    with pytest.raises(TypeError, match="fields are"):
        INNER(small=1)
    with pytest.raises(OverflowError):
        INNER(small=2**31, large=0)


def test_racing_builders_leave_one_whole_entry(tmp_path, monkeypatch):
    monkeypatch.setenv("OPTEST_CACHE_DIR", str(tmp_path))
    entry, both = cuda_program.cache_entry("test", ["key"]), threading.Barrier(2)

    def build(folder):
        (folder / "first").touch()
        assert not entry.exists()
        both.wait()
        (folder / "second").touch()

    with ThreadPoolExecutor(2) as pool:
        assert set(pool.map(cuda_program.fill, [entry] * 2, [build] * 2)) == {entry}
    names = {path.name for path in tmp_path.rglob("*")}
    assert names == {"test", entry.name, "first", "second", "checksums.json"}


DAMAGE = {
    "zeroed": lambda path: path.write_bytes(bytes(8) + path.read_bytes()[8:]),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-5]),
    "deleted": Path.unlink,
}


@pytest.mark.parametrize("name", ["code", "checksums.json"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_rebuilt_and_a_whole_one_is_not(tmp_path, monkeypatch, name, damage):
    monkeypatch.setenv("OPTEST_CACHE_DIR", str(tmp_path))
    builds = []

    def build(folder):
        builds.append((folder / "code").write_bytes(b"compiled machine code"))

    DAMAGE[damage](toolchain.build_once(["key"], build) / name)
    for _ in range(2):
        entry = toolchain.build_once(["key"], build)
    assert ((entry / "code").read_bytes(), len(builds)) == (b"compiled machine code", 2)


def test_with_no_writable_home_the_cache_is_temporary(tmp_path, monkeypatch):
    (tmp_path / "file").touch()  # a file in the way stops even root
    monkeypatch.delenv("OPTEST_CACHE_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    entry = cuda_program.fill(cuda_program.cache_entry("test", []), lambda folder: None)
    assert entry.is_dir()
    assert entry == cuda_program.cache_entry("test", [])


def test_an_unusable_cache_folder_is_named(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("OPTEST_CACHE_DIR", str(tmp_path / "file"))
    with pytest.raises(OSError, match="set OPTEST_CACHE_DIR"):
        cuda_program.cache_entry("test", [])


@pytest.mark.skipif(not CUDA.missing(), reason="there is a GPU")
def test_with_no_gpu_a_call_says_what_is_missing():
    assert re.search("driver|pip install", CUDA.missing())
    assert (CUDA.generation(), CUDA.owns(np.ones(1))) == (None, False)
    with pytest.raises(ok.UnsupportedError, match=re.escape(CUDA.missing())):
        ok.relu(np.ones(3), place="cuda")


def test_old_generations_lack_16_bit_floats():
    assert place.lacks_dtype(75, FLOAT16) is place.lacks_dtype(80, BFLOAT16) is None
    assert (
        place.lacks_dtype(75, BFLOAT16)
        == "bfloat16 needs a GPU of sm_80 or newer, and this one is sm_75"
    )


def test_arrays_must_share_a_device():
    assert place.single_device([1, 1]) == 1
    with pytest.raises(ValueError, match=r"different GPUs \(0, 1\)"):
        place.single_device([1, 0, 1])


@pytest.mark.skipif(bool(nvrtc.missing()), reason="needs CUDA's headers")
def test_sticky_errors_match_the_header():
    header = Path(nvrtc._toolkit_includes()[0], "driver_types.h").read_text()
    codes = {int(code): name for name, code in re.findall(r"(cudaError\w+)\s*=\s*(\d+)", header)}
    assert place.STICKY_ERRORS.items() <= codes.items()
    header = Path(nvrtc._toolkit_includes()[0], "cuda.h").read_text()
    assert place.STICKY_ERRORS.keys() <= set(
        map(int, re.findall(r"CUDA_ERROR_\w+ += (\d+)", header))
    )


def foreign_array(address, size):
    """Bytes that another library owns, as DLPack gives them to CuPy. This needs no GPU."""
    cupy = pytest.importorskip("cupy")
    memory = cupy.cuda.UnownedMemory(address, size, None, device_id=0)
    return cupy.ndarray((size,), np.uint8, cupy.cuda.MemoryPointer(memory, 0))


@pytest.mark.parametrize(
    ("start", "size", "overlaps"), [(4100, 8, True), (4104, 8, False), (4100, 0, False)]
)
def test_overlap_goes_by_addresses(start, size, overlaps):
    first, second = foreign_array(4096, 8), foreign_array(start, size)
    assert CUDA.overlap(first, second) is CUDA.overlap(second, first) is overlaps


def test_separate_outs_are_accepted_without_a_launch(monkeypatch):
    outs = (foreign_array(4096, 8), foreign_array(4104, 8))
    monkeypatch.delattr("cupy.shares_memory")
    execution.validate_out(registry.op("softmax_with_cross_entropy"), outs, None)


@pytest.mark.cuda
def test_raw_kernel_refuses_numpy_beside_cupy():
    if reason := CUDA.missing():
        pytest.skip(reason)
    kernel = optest.RawKernel("__global__ void k(double* x, double* y) {}", "k")
    with pytest.raises(TypeError, match="mix NumPy and CuPy"):
        kernel(1, 1, (CUDA.to_device(np.ones(2)), np.ones(2)))
