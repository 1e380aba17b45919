"""mma, wmma and ldmatrix: the PTX manual's layouts, and an A100's arithmetic."""

import ml_dtypes
import numpy as np
import pytest

import optest
from optest.emulator.findings import Finding

LANE = np.arange(32)[:, None]
GROUP, MEMBER = LANE // 4, LANE % 4

# For element i of each lane, the row and column that the manual's figures give.
ACCUMULATOR = (4, lambda i: (GROUP + 8 * (i >= 2), MEMBER * 2 + i % 2))
SIXTEEN_BIT = (
    (8, lambda i: (GROUP + 8 * np.isin(i, [2, 3, 6, 7]), MEMBER * 2 + i % 2 + 8 * (i >= 4))),
    (4, lambda i: (MEMBER * 2 + i % 2 + 8 * (i >= 2), GROUP)),
    ACCUMULATOR,
)
FORMS = {
    "m16n8k16.row.col.f32.f16.f16.f32": (np.float16, np.float32, SIXTEEN_BIT),
    "m16n8k16.row.col.f16.f16.f16.f16": (np.float16, np.float16, SIXTEEN_BIT),
    "m16n8k16.row.col.f32.bf16.bf16.f32": (ml_dtypes.bfloat16, np.float32, SIXTEEN_BIT),
    "m16n8k8.row.col.f32.tf32.tf32.f32": (
        np.float32,
        np.float32,
        (
            (4, lambda i: (GROUP + 8 * (i % 2), MEMBER + 4 * (i >= 2))),
            (2, lambda i: (MEMBER + 4 * i, GROUP)),
            ACCUMULATOR,
        ),
    ),
    "m16n8k32.row.col.s32.s8.s8.s32": (
        np.int8,
        np.int32,
        (
            (16, lambda i: (GROUP + 8 * (i // 4 % 2), MEMBER * 4 + i % 4 + 16 * (i >= 8))),
            (8, lambda i: (MEMBER * 4 + i % 4 + 16 * (i >= 4), GROUP)),
            ACCUMULATOR,
        ),
    ),
    "m8n8k4.row.col.f64.f64.f64.f64": (
        np.float64,
        np.float64,
        ((1, lambda i: (GROUP, MEMBER)), (1, lambda i: (MEMBER, GROUP)), (2, ACCUMULATOR[1])),
    ),
}
HALVES = "m16n8k16.row.col.f32.f16.f16.f32"


def mma(form, a, b, c):
    """a @ b + c by one instruction. The fragments are dealt out here, and gathered here."""
    factor, total, layouts = FORMS[form]
    places = [place(np.arange(count)) for count, place in layouts]
    matrices = (a.astype(factor), b.astype(factor), c.astype(total))
    fragments = [np.ascontiguousarray(m[place]) for m, place in zip(matrices, places, strict=True)]
    word, constraint = ("double", "d") if factor is np.float64 else ("int", "r")
    counts = [fragment[0].nbytes // (8 if word == "double" else 4) for fragment in fragments]
    numbers = iter(range(sum(counts)))
    c_list, a_list, b_list = (
        "{" + ",".join(f"%{next(numbers)}" for _ in range(counts[i])) + "}" for i in (2, 0, 1)
    )

    def bound(name, i, sign=""):
        each = f'"{sign}{constraint}"((({word}*){name})[threadIdx.x * {counts[i]} + %d])'
        return ", ".join(each % j for j in range(counts[i]))

    code = f"""__global__ void k(void* a, void* b, void* c) {{
      asm("mma.sync.aligned.{form} {c_list}, {a_list}, {b_list}, {c_list};"
          : {bound("c", 2, "+")} : {bound("a", 0)}, {bound("b", 1)});
    }}"""
    optest.RawKernel(code, "k")(1, 32, fragments)
    matrices[2][places[2]] = fragments[2]
    return matrices[2]


@pytest.mark.parametrize("form", FORMS)
def test_mma_has_the_manuals_layout(form):
    m, n, k = map(int, form.split(".")[0].replace("n", "k")[1:].split("k"))
    rng = np.random.default_rng(0)
    a, b, c = (rng.integers(-9, 10, shape) for shape in [(m, k), (k, n), (m, n)])
    np.testing.assert_array_equal(mma(form, a, b, c), a @ b + c)


@pytest.mark.parametrize(
    ("products", "start", "expected"),
    [
        ([3 * 2**-24], 1, 1 + 2**-23),  # the result is cut off; to nearest it would be 1 + 2**-22
        ([-3 * 2**-24], -1, -1 - 2**-23),  # towards zero, not downwards
        ([2**-24] * 2, 1, 1 + 2**-23),  # one bit below float32's last is kept while adding
        ([2**-25] * 8, 1, 1),  # and no second one
        ([2**-24, *[0] * 7, 2**-24], 1, 1),  # eight products are added at a time
        ([np.inf, 1], -np.inf, np.nan),
    ],
)
def test_tensor_cores_truncate(products, start, expected):
    a, b = np.zeros((16, 16)), np.full((16, 8), 2.0**-12)
    a[:, : len(products)] = np.array(products) * 2**12
    np.testing.assert_array_equal(mma(HALVES, a, b, np.full((16, 8), start)), expected)


def test_tf32_drops_the_low_bits_of_its_factors():
    a, b = np.full((16, 8), 1 + 2**-9 - 2**-23), np.eye(8)
    result = mma("m16n8k8.row.col.f32.tf32.tf32.f32", a, b, np.zeros((16, 8)))
    np.testing.assert_array_equal(result, 1 + 2**-10)


WMMA = """#include <mma.h>
using namespace nvcuda::wmma;
template <class T, class Sum, int M, int N, class LayoutA, class LayoutB>
__global__ void k(const T* a, const T* b, Sum* c, int a_stride, int b_stride, int lanes) {
  if (threadIdx.x >= lanes) return;
  fragment<matrix_a, M, N, 16, T, LayoutA> x;
  fragment<matrix_b, M, N, 16, T, LayoutB> y;
  fragment<accumulator, M, N, 16, Sum> sum;
  load_matrix_sync(x, a + (lanes > 32) * threadIdx.x / 16 * 8, a_stride);
  load_matrix_sync(y, b, b_stride);
  load_matrix_sync(sum, c, N, mem_row_major);
  for (auto& element : sum.x) element += element;
  mma_sync(sum, x, y, sum);
  store_matrix_sync(c, sum, M, mem_col_major);
}"""
SQUARE = "k<half, float, 16, 16, row_major, col_major>"


@pytest.mark.parametrize(
    ("name", "factor", "total"),
    [
        (SQUARE, np.float16, np.float32),
        ("k<half, half, 8, 32, col_major, row_major>", np.float16, np.float16),
        ("k<signed char, int, 32, 8, row_major, col_major>", np.int8, np.int32),
        ("k<unsigned char, int, 16, 16, col_major, row_major>", np.uint8, np.int32),
    ],
)
def test_wmma(name, factor, total):
    *_, m, n, a_layout, b_layout = name.strip(">").split(", ")
    m, n, rng = int(m), int(n), np.random.default_rng(0)
    a, b, c = (rng.integers(-9, 10, shape) for shape in [(m, 16), (16, n), (m, n)])
    a, b = a.astype(factor).astype(int), b.astype(factor).astype(int)
    stored = [
        np.ascontiguousarray(x if layout == "row_major" else x.T, factor)
        for x, layout in [(a, a_layout), (b, b_layout)]
    ]
    strides, out = [np.int32(x.shape[1]) for x in stored], c.astype(total)
    optest.RawKernel(WMMA, name)(1, 32, (*stored, out, *strides, np.int32(32)))
    np.testing.assert_array_equal(out.reshape(n, m).T, a @ b + 2 * c)


@pytest.mark.parametrize(
    ("stride", "lanes", "kind"),
    [
        (24, 32, "out_of_bounds"),
        (12, 32, "misaligned"),
        (16, 31, "divergent_warp"),
        (16, 33, "divergent_warp"),
    ],
)
def test_wmma_is_checked(stride, lanes, kind):
    a, c = np.zeros((16, 16), np.float16), np.zeros((16, 16), np.float32)
    with pytest.raises(Finding) as caught:
        optest.RawKernel(WMMA, SQUARE)(1, 32, (a, a, c, *np.int32([stride, 16, lanes])))
    assert (caught.value.kind, caught.value.line) == (kind, 9)


def test_ldmatrix_and_movmatrix():
    code = """__global__ void k(const uint4* rows, uint4* plain, uint4* turned, int* moved) {
      __shared__ uint4 held[32];
      const int t = threadIdx.x;
      held[31 - t] = rows[t];
      const unsigned row = __cvta_generic_to_shared(held + 31 - t);
    #define LOAD(how, v) asm volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16" \\
        " {%0, %1, %2, %3}, [%4];" : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "r"(row) \\
        : "memory")
      LOAD("", plain[t]);
      LOAD(".trans", turned[t]);
      asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(moved[t]) : "r"(plain[t].y));
    }"""
    matrices = np.arange(256, dtype=np.uint16).reshape(4, 8, 8)
    plain, turned, moved = (
        np.zeros((32, 4, 2), np.uint16),
        np.zeros((32, 4, 2), np.uint16),
        np.zeros(32, np.int32),
    )
    optest.RawKernel(code, "k")(1, 32, (matrices, plain, turned, moved))
    columns = MEMBER * 2 + np.arange(2)
    np.testing.assert_array_equal(plain.transpose(1, 0, 2), matrices[:, GROUP, columns])
    np.testing.assert_array_equal(turned.transpose(1, 0, 2), matrices[:, columns, GROUP])
    np.testing.assert_array_equal(moved.view(np.uint16).reshape(32, 2), matrices[1, columns, GROUP])
