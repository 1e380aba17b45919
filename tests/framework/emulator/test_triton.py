"""torch's CUDA device and Triton's kernels, inside emulated_cuda()."""

import runpy
import sys
from pathlib import Path

import pytest

import optest
from optest import ledger
from optest.emulator.findings import Finding

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")
gluon = pytest.importorskip("triton.experimental.gluon")
gl = pytest.importorskip("triton.experimental.gluon.language")
async_copy = pytest.importorskip("triton.experimental.gluon.language.nvidia.ampere").async_copy
libdevice = pytest.importorskip("triton.language.extra.libdevice")


@pytest.fixture(autouse=True)
def gpu(emulator):
    with optest.emulated_cuda() as gpu:
        yield gpu


@triton.jit(do_not_specialize=["x", "y", "n"])  # so that one compilation serves every probe
def softplus_kernel(x, y, n, MASKED: tl.constexpr):
    i = tl.program_id(0) * 32 + tl.arange(0, 32)
    value = tl.load(x + i, mask=i < n).to(tl.float32)
    result = tl.maximum(value, 0, tl.PropagateNan.ALL) + libdevice.log1p(tl.exp(-tl.abs(value)))
    tl.store(y + i, result, mask=i < n if MASKED else None)


def softplus(x, *, masked=True):
    assert x.is_cuda
    x = x.contiguous()
    y = torch.empty_like(x)
    softplus_kernel[(triton.cdiv(x.numel(), 32),)](x, y, x.numel(), masked)
    return y


def reference(x):
    return torch.logaddexp(x, torch.zeros_like(x))


def test_a_check_of_bfloat16_is_recorded_as_emulated():
    x = torch.linspace(-3, 3, 50, device="cuda", dtype=torch.bfloat16)
    with ledger.recording() as records:
        optest.check(softplus, reference, x)
    assert {record.place for record in records} == {"cuda_emulated"}


def test_an_isolated_kernel_is_emulated_too():
    x = torch.linspace(-3, 3, 50, device="cuda", dtype=torch.bfloat16)
    optest.check(softplus, reference, x, isolate=True, budget=0.01)


def test_a_missing_mask():
    with pytest.raises(Finding, match=r"write at index 50 of y \(50 x float32\)") as caught:
        softplus(torch.ones(50).cuda(), masked=False)
    assert Path(caught.value.file) == Path(__file__)
    assert f"{caught.value.line}: tl.store(y + i, result" in str(caught.value)


CALLER = """
import triton
from moved_library import overrun

@triton.jit
def kernel(y):
    overrun(y)
"""
LIBRARY = """
import triton
import triton.language as tl

@triton.jit
def overrun(y):
    tl.store(y + 1, 0.0)
"""


@pytest.mark.parametrize("moved", ["project", "library"])
def test_a_finding_quotes_the_files_where_they_lie_now(moved, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    folders = {name: tmp_path / name for name in ("project", "library")}
    for folder in folders.values():
        folder.mkdir()
    (folders["project"] / "caller.py").write_text(CALLER)
    (folders["library"] / "moved_library.py").write_text(LIBRARY)
    for destination in ("first", "second"):
        folders[moved] = folders[moved].rename(tmp_path / destination)
        with monkeypatch.context() as patch:
            patch.syspath_prepend(folders["library"])
            kernel = runpy.run_path(str(folders["project"] / "caller.py"))["kernel"]
            del sys.modules["moved_library"]
            with pytest.raises(Finding, match=r"(?s)7: tl\.store\(y \+ 1.*7: overrun\(y\)"):
                kernel[(1,)](torch.zeros(1, device="cuda"))


@triton.jit
def reverse_kernel(x, y, BARRIER: tl.constexpr):
    i = tl.arange(0, 64)  # half of the program's 128 threads hold spare copies
    tl.store(x + i, tl.load(x + i) * 2)
    if BARRIER:
        tl.debug_barrier()
    tl.store(y + i, tl.load(x + 63 - i))


def test_a_missing_barrier_is_found_and_spare_threads_are_no_race():
    x, y = torch.arange(64.0, device="cuda"), torch.empty(64, device="cuda")
    reverse_kernel[(1,)](x, y, True)
    assert y.tolist() == list(range(126, -1, -2))
    with pytest.raises(Finding, match=r"(?s)race within a block.*tl\.load\(x \+ 63 - i\)"):
        reverse_kernel[(1,)](x, y, False)
    with pytest.raises(Finding, match="race between blocks"):
        reverse_kernel[(2,)](x, y, True)


@triton.jit
def count_kernel(bins, counts):
    own = counts + tl.load(bins + tl.arange(0, 128))
    tl.store(own, tl.load(own) + 1)


def test_a_lost_update_is_found_though_either_order_of_threads_hides_it():
    bins, counts = torch.arange(128, device="cuda").int(), torch.zeros(128, device="cuda")
    count_kernel[(1,)](bins, counts)
    assert counts.tolist() == [1] * 128
    with pytest.raises(Finding, match=r"(?s)race within a block.*tl\.store\(own"):
        count_kernel[(1,)](bins // 2, counts)


@triton.jit
def ptx(text: tl.constexpr, constraints: tl.constexpr, operands):
    return tl.inline_asm_elementwise(text, constraints, operands, tl.int32, False, 1)


@triton.jit
def staged_kernel(x, y, SKIP: tl.constexpr):
    i = tl.arange(0, 128)
    stage = ptx("{ .shared .b32 stage[128]; mov.u32 $0, stage; }", "=r,r", [i])
    ptx("cp.async.ca.shared.global [$1], [$2], 4;", "=r,r,l", [stage + 4 * i, x + i])
    if SKIP != "wait":
        ptx("cp.async.wait_all;", "=r,r", [i])
    if SKIP != "barrier":
        tl.debug_barrier()
    tl.store(y + i, ptx("ld.shared.b32 $0, [$1];", "=r,r", [stage + 4 * (127 - i)]))


def test_shared_memory_of_inline_ptx_needs_its_wait_and_its_barrier():
    x = torch.arange(128, device="cuda").int()
    staged_kernel[(1,)](x, y := torch.empty_like(x), "")
    assert torch.equal(y, x.flip(0))
    for skipped, kind in {"wait": "missing_wait", "barrier": "race"}.items():
        with pytest.raises(Finding, match=r'(?s)\d: ptx\("cp.async.ca') as caught:
            staged_kernel[(1,)](x, y, skipped)
        assert caught.value.kind == kind
        assert ': tl.store(y + i, ptx("ld.shared' in str(caught.value)


@gluon.jit
def gluon_kernel(x, y, WAITS: gl.constexpr):
    layout: gl.constexpr = gl.BlockedLayout([1], [32], [4], [0])
    i = gl.arange(0, 128, layout)
    stage = gl.allocate_shared_memory(gl.float32, [128], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    async_copy.async_load(stage, x + i)
    async_copy.commit_group()
    if WAITS:
        async_copy.wait_group(0)
    gl.store(y + i, stage.load(layout))


def test_a_missing_wait_in_the_shared_memory_that_triton_manages():
    x = torch.arange(128.0, device="cuda")
    gluon_kernel[(1,)](x, y := torch.empty_like(x), True)
    assert torch.equal(y, x)
    with pytest.raises(Finding, match=r"(?s)in flight.*\d: async_copy\..*\d: gl\.store"):
        gluon_kernel[(1,)](x, y, False)


@triton.jit
def rows_kernel(table):
    row = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    tl.store(row + tl.arange(0, 4), tl.program_id(0) + 1.0)


def test_a_table_of_addresses():
    rows = [torch.zeros(size, device="cuda") for size in (4, 4, 3)]
    table = torch.tensor([row.data_ptr() for row in rows], device="cuda")
    rows_kernel[(2,)](table)
    assert [row.tolist() for row in rows] == [[1] * 4, [2] * 4, [0] * 3]
    with pytest.raises(Finding, match=r"byte 12 of the buffer that a stored .* \(12 bytes\)"):
        rows_kernel[(3,)](table)


STEPS = [triton.Config({"STEP": step}, num_stages=3) for step in (16, 32)]


@triton.autotune(STEPS, key=["k"], reset_to_zero=["c"])
@triton.jit
def product_kernel(a, b, c, k, STEP: tl.constexpr):
    i, j = tl.arange(0, 32), tl.arange(0, STEP)
    total = tl.zeros((32, 32), tl.float32)
    for step in range(k // STEP):  # drops the end of the sum unless STEP divides k
        left = tl.load(a + i[:, None] * k + step * STEP + j)
        right = tl.load(b + (step * STEP + j[:, None]) * 32 + i)
        total += tl.dot(left, right)
    tl.atomic_add(c + i[:, None] * 32 + i, total)


def product_is_right(k, kernel=product_kernel):
    a, b = (torch.randint(-9, 10, shape, device="cuda").half() for shape in [(32, k), (k, 32)])
    c = torch.zeros(32, 32, device="cuda")
    compiled = kernel[(2,)](a, b, c, k)
    assert all(name in compiled.asm["ptx"] for name in ("mma.sync", "ldmatrix", "cp.async"))
    return torch.equal(c, 2 * a.float() @ b.float())


def test_every_autotune_configuration_gets_its_turn(gpu):
    assert [product_is_right(96) for _ in gpu.configurations()] == [True, True]
    assert product_is_right(48)
    with pytest.raises(AssertionError) as caught, optest.emulated_cuda():
        for _ in gpu.configurations():
            assert product_is_right(48)
    assert "product_kernel last ran with STEP: 32" in caught.value.__notes__[0]
    assert not product_kernel.cache
    with pytest.raises(ValueError, match="no autotuned kernel was launched"):
        list(gpu.configurations())


def test_the_autotuners_trial_spoils_a_sum_that_it_is_not_told_to_reset():
    careless = triton.autotune(STEPS, key=["k"])(product_kernel.fn)
    assert [product_is_right(96, careless) for _ in range(2)] == [False, True]


@triton.jit
def affine_kernel(x, terms, y):
    tl.store(y + tl.arange(0, 4), x.load([4]) * terms[0] + terms[1])


def test_descriptors_tuples_and_scalars_reach_the_kernel():
    x, y = torch.arange(6.0).cuda(), torch.empty(4).cuda()
    descriptor = pytest.importorskip("triton.tools.tensor_descriptor").TensorDescriptor
    affine_kernel[(1,)](descriptor.from_tensor(x, [4]), (0.5, -3), y)
    assert y.tolist() == [-1, -0.5, -3, -3]  # a descriptor reads zeros past the end


def test_tensors_know_where_they_are():
    host = torch.ones(3)
    x = host.cuda()
    layer = torch.nn.Linear(3, 3).to("cuda:0")
    with torch.device("cuda"):
        by_default = torch.ones(3)
    on_device = [x, x[1:], x + 1, layer(x), host.to(x), x.new_ones(2), by_default, x.max(0).values]
    on_host = [host, x.cpu(), x.to("cpu"), torch.ones_like(x, device="cpu"), host.copy_(x)]
    assert [(t.is_cuda, str(t.device)) for t in on_device] == [(True, "cuda:0")] * len(on_device)
    assert [(t.is_cuda, str(t.device)) for t in on_host] == [(False, "cpu")] * len(on_host)
    assert x.cuda() is x
    x += 1
    assert host.tolist() == [1, 1, 1]
    assert torch.cuda.get_device_capability() == (8, 0)


def test_a_mix_of_host_and_device_is_refused_where_a_gpu_refuses_it():
    host, x = torch.ones(3), torch.ones(3, device="cuda")
    layer = torch.nn.Linear(3, 3)
    for mix in (torch.add, torch.Tensor.mul_, torch.matmul, lambda a, b: torch.cat([a, b])):
        with pytest.raises(RuntimeError, match="on the same device"):
            mix(x, host * 2)
    with pytest.raises(RuntimeError, match="in linear"):
        layer(x)
    with pytest.raises(ValueError, match=r"argument x .* CPU tensor"):
        softplus_kernel[(1,)](x.cpu(), x, 3, True)
    made_by_torch = torch.distributions.Normal(x, 1).sample()
    allowed = [x * host[0], x[torch.tensor([0])], x.copy_(host), x + host.type(x.type())]
    assert all(each.is_cuda for each in [*allowed, layer.cuda()(x), made_by_torch + x])


def test_empty_memory_is_poisoned():
    x = torch.empty(2, device="cuda", dtype=torch.bfloat16)
    assert x.isnan().all()
    assert x.new_empty(2, dtype=torch.int32).tolist() == [-1, -1]


def test_a_custom_backward_and_an_optimizer_run_on_the_device():
    class Softplus(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return x.clone()

        @staticmethod
        def backward(context, grad):
            return softplus(grad) + torch.zeros(50, device="cuda")

    x = torch.zeros(50, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    Softplus.apply(x).sum().backward()
    assert x.grad.is_cuda
    torch.optim.SGD([x], lr=1).step()
    assert x.tolist() == [-1.3125] * 50
