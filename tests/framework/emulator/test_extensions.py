"""torch's C++ extensions, built unchanged inside emulated_cuda()."""

import re

import pytest

import optest
from optest.emulator.findings import Finding
from optest.emulator.place import EMULATED
from optest_kernels import UnsupportedError

torch = pytest.importorskip("torch")
cpp_extension = pytest.importorskip("torch.utils.cpp_extension")
declarations = pytest.importorskip("optest.emulator.host.declarations")

CUDA = r"""
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>
#include <cublas_v2.h>
#include <cuda_pipeline.h>

template <class T> __global__ void reverse_rows(const T* x, T* y, int n, int fault) {
  extern __shared__ float row[];
  const int t = threadIdx.x, i = blockIdx.x * n + t;
  if (t < n) row[t] = x[i];
  if (fault != 1) __syncthreads();
  if (t < n) y[i] = row[n - 1 - t];
  else if (fault == 2) y[i + n] = 0;
}

torch::Tensor reverse(const torch::Tensor& x, int64_t fault) {
  TORCH_CHECK(x.is_cuda(), "x is on ", x.device(), " with sizes ", x.sizes());
  const at::cuda::OptionalCUDAGuard guard(device_of(x));
  const auto rows = x.contiguous();
  auto y = torch::empty({x.size(0), x.size(1)}, x.options());
  AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, x.scalar_type(), "reverse", [&] {
    reverse_rows<<<x.size(0) - (fault == 3), 64, 256, at::cuda::getCurrentCUDAStream()>>>(
        rows.data_ptr<scalar_t>(), y.data_ptr<scalar_t>(), x.size(1), fault);
  });
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return y;
}

__global__ void copy_in_place(torch::PackedTensorAccessor32<float, 1> x, bool waits) {
  __shared__ float held[32];
  __pipeline_memcpy_async(held + threadIdx.x, &x[threadIdx.x], 4);
  __pipeline_commit();
  if (waits) __pipeline_wait_prior(0);
  x[threadIdx.x] += held[threadIdx.x];
}

void twice(torch::Tensor x, bool waits) {
  if (!x.numel()) x = torch::zeros({4});  // on the CPU, for want of options
  copy_in_place<<<1, x.numel()>>>(x.packed_accessor32<float, 1>(), waits);
}

std::vector<at::Tensor> products(at::Tensor a, at::Tensor b, c10::optional<at::Tensor> c) {
  auto by_cublas = torch::zeros({a.size(0), b.size(0)}, at::dtype(at::kFloat).device(at::kCUDA));
  const float one = 1, zero = 0;
  cublasSgemm(at::cuda::getCurrentCUDABlasHandle(), CUBLAS_OP_T, CUBLAS_OP_N, b.size(0), a.size(0),
              a.size(1), &one, b.data_ptr<float>(), b.size(1), a.data_ptr<float>(), a.size(1),
              &zero, by_cublas.data_ptr<float>(), b.size(0));
  auto by_torch = c ? torch::addmm(*c, a, b.t(), 2, 3) : torch::linear(a, b, {});
  // An integer here is an axis, though another overload takes a flag in its place.
  auto spread = a.var(1) * (torch::tensor({1., 2.}, a.options()) > 1);
  auto rows = torch::empty({2, a.size(1)}, a.options());
  rows[0] = a[1], rows[1] = 5, rows[1] += a[0];
  auto mixed = 1 - std::get<0>(a.max(1)).slice(0, 1).to(at::kDouble) / 2;
  return {rows, by_cublas, by_torch, mixed, spread};
}
"""
CPP = """
torch::Tensor reverse(const torch::Tensor&, int64_t);
void twice(torch::Tensor, bool);
std::vector<torch::Tensor> products(torch::Tensor, torch::Tensor, c10::optional<torch::Tensor>);

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("reverse", &reverse, "Reverses rows", py::arg("x"), py::arg("fault") = 0);
  m.def("twice", [](torch::Tensor x, bool waits) { twice(x, waits); });
  m.def("products", torch::wrap_pybind_function(products));
}
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    if reason := EMULATED.missing():
        pytest.skip(reason)
    with optest.emulated_cuda():
        yield cpp_extension.load_inline(
            "example",
            CPP,
            CUDA,
            extra_cuda_cflags=["-O3 -gencode arch=compute_90,code=sm_90"],
            build_directory=str(tmp_path_factory.mktemp("extension")),
        )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_launch_from_host_code(built, dtype):
    x = torch.randn(40, 3, device="cuda", dtype=dtype).T
    y = built.reverse(x)
    assert y.is_cuda
    assert torch.equal(y, x.flip(1))


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (1, r"(?s)race within a block.*cuda\.cu:\d+: if \(t < n\) row\[t\] = x\[i\];"),
        (2, r"(?s)write at index 80 of args\[1\] \(80 x float32\).*: else if \(fault == 2\)"),
    ],
)
def test_planted_faults_are_found_with_their_lines(built, fault, words):
    with pytest.raises(Finding, match=words) as caught:
        built.reverse(torch.ones(2, 40, device="cuda"), fault=fault)
    assert caught.value.kernel == "reverse_rows<float>"


def test_a_missing_wait(built):
    x = torch.ones(64, device="cuda")
    built.twice(x[::2], True)
    assert x.tolist() == [2, 1] * 32
    with pytest.raises(Finding, match=r"(?s)in flight.*__pipeline_memcpy_async.*\+= held"):
        built.twice(x[::2], False)


@pytest.mark.parametrize("size", [4, 0])
def test_a_kernel_cannot_reach_a_tensor_on_the_cpu(built, size):
    with pytest.raises(Finding, match="outside"):
        built.twice(torch.ones(size), True)


def test_what_a_kernel_leaves_unwritten_is_poison(built):
    y = built.reverse(torch.ones(2, 40, device="cuda"), 3)
    assert y.isnan().all(1).tolist() == [False, True]


def test_tensor_operations_go_back_to_torch(built):
    a, b, c = (torch.randint(9, shape).float().cuda() for shape in [(2, 3), (4, 3), (2, 4)])
    rows, by_cublas, plain, mixed, spread = built.products(a, b, None)
    assert torch.equal(rows, torch.stack([a[1], 5 + a[0]]))
    assert torch.equal(by_cublas, a @ b.T)
    assert torch.equal(plain, a @ b.T)
    assert torch.equal(mixed, 1 - a.amax(1)[1:].double() / 2)
    assert spread.tolist() == [0, a[1].var().item()]
    assert torch.equal(built.products(a, b, c)[2], 2 * c + 3 * a @ b.T)


@pytest.mark.parametrize(
    ("args", "error", "message"),
    [
        ((torch.ones(2, 3),), RuntimeError, r"x is on cpu with sizes \[2, 3\]"),
        ((None,), TypeError, "needs a tensor, but got NoneType"),
        ((torch.ones(1), 0.5), TypeError, "float"),
        ((), TypeError, "missing a required argument: 'x'"),
    ],
)
def test_errors_reach_python(built, args, error, message):
    with pytest.raises(error, match=message):
        built.reverse(*args)


def test_a_launch_that_the_driver_would_refuse_is_raised(built):
    with pytest.raises(ValueError, match="CUDA allows"):
        built.twice(torch.ones(1025, device="cuda"), True)


@pytest.mark.parametrize(
    ("code", "error", "message"),
    [
        ("int f() { return oops; }", ValueError, r"(?s)does not build.*wrong\.cu\(1\).*oops"),
        ("int f() { return cudaGraphDestroy(0); }", UnsupportedError, "cudaGraphDestroy"),
    ],
)
def test_load_says_why_it_cannot_build(built, tmp_path, code, error, message):
    (source := tmp_path / "wrong.cu").write_text(code)
    with pytest.raises(error, match=message):
        cpp_extension.load("wrong", [str(source)], build_directory=str(tmp_path))


REFUSED_BY_TORCH = {
    "ambiguous": "torch::conv2d(x, x, {}, {1, 1}, {0, 0});",
    "no matching function": "x.sum(1, true, 2, 3);",
    "kFloat32. is not a member of .at": "at::kFloat32;",
    "cannot convert .c10::TypeMeta": "at::ScalarType type = x.dtype();",
    "OptionalCUDAGuard. is not a member": "at::cuda::OptionalCUDAGuard guard;",
}


def test_what_torchs_headers_refuse_is_refused(built, tmp_path):
    lines = "\n".join(
        f"void f{n}(at::Tensor x) {{ {x} }}" for n, x in enumerate(REFUSED_BY_TORCH.values())
    )
    with pytest.raises(ValueError, match="does not build") as caught:
        cpp_extension.load_inline(
            "refused",
            f"#include <ATen/cuda/CUDAContext.h>\n{lines}",
            " ",
            extra_cflags=["-fno-diagnostics-show-caret"],
            build_directory=str(tmp_path),
        )
    assert [words for words in REFUSED_BY_TORCH if not re.search(words, str(caught.value))] == []


def test_every_operator_that_torch_declares_can_be_read():
    names = (f"{name}(" for name in (*dir(torch), *dir(torch.Tensor)))
    declared = "".join(declarations.headers(names).values())
    assert declared.count("\n") > 1000
    assert '"sum.dim_IntList", {{"self", object_}, {"dim", optest::to_python(dim)}' in declared
