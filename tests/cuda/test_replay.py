"""A repeated GPU call, and a network's graph, do the work of the full path on the new arrays.

The driver and the libraries are stand-ins, so this counts as no check of any variant.
"""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.gpu_on_host import cupy, gpu_on_host

import optest
import optest_kernels as ok
from optest_kernels.core import cuda_replay, dispatch, registry
from optest_kernels.core.call import prepare
from optest_kernels.core.cases import draw
from optest_kernels.core.dtypes import FLOAT32
from optest_kernels.core.kernel import Packed
from optest_kernels.models.network import Network
from optest_kernels.models.program import INPUT, Step

NHWC = {"data_format": "NHWC", "paddings": 1}


@pytest.fixture
def gpu():
    with gpu_on_host() as gpu:
        yield gpu


@pytest.fixture
def full_paths(monkeypatch):
    """The operators whose calls were validated, which a replay's is not."""
    seen = []
    monkeypatch.setattr(
        dispatch, "prepare", lambda op, *rest: seen.append(op.name) or prepare(op, *rest)
    )
    return seen


def normal(seed, *shape):
    return draw(np.random.default_rng(seed), shape, FLOAT32)


def probed_calls():
    for op in registry.ops():
        for backward in False, True:
            for variant in registry.variants(op, backward=backward):
                if (variant.place, variant.dtype) == ("cuda", FLOAT32) and not op.check_values:
                    for case in op.cases:
                        if case.probed and (case.grad or not backward):
                            name = f"{op.name}{'_grad' * backward}-{case.name}-{variant.library}"
                            yield pytest.param(op, case, variant.library, backward, id=name)


@pytest.mark.parametrize(("op", "case", "library", "backward"), list(probed_calls()))
def test_every_kernel_replays_on_new_arrays(gpu, full_paths, op, case, library, backward):
    def call(seed, place):
        rng, send = np.random.default_rng(seed), gpu.send if place == "cuda" else np.asarray
        inputs = case.make_inputs(rng, FLOAT32)
        inputs = [inputs.get(slot) for slot in op.inputs]
        y = prepare(op, inputs, case.attrs).plan.outputs[0]
        grad_out = send(draw(rng, *y)) if backward else dispatch.FORWARD
        inputs = [x if x is None else send(x) for x in inputs]
        options = {"place": place, "library": library if place == "cuda" else "plain"}
        return dispatch.run(op, inputs, case.attrs, grad_out, **options)

    if (op.name, library, backward) == ("batch_norm", "cudnn", True) and "is_test" in case.attrs:
        with pytest.raises(ok.UnsupportedError):
            call(0, "cuda")
        return
    *_, replayed = (call(seed, "cuda") for seed in range(3))
    assert len(full_paths) == 2
    for ours, emulated in zip(replayed, call(2, "cuda_emulated"), strict=True):
        np.testing.assert_allclose(ours.get(), emulated, rtol=1e-4, atol=1e-4)


def test_a_call_that_differs_in_anything_is_not_mistaken_for_the_last(gpu):
    host = normal(0, 65)
    memory = gpu.send(host)
    for part in slice(64), slice(1, 65), slice(32), slice(0, 64, 2):  # shifted, shorter, strided
        for bias in 0.0, -0.0, 1, 1.0:
            for _ in range(3):
                y = ok.scale(memory[part], scale=0.0, bias=bias).get()
                assert y.tobytes() == (host[part] * np.float32(0) + np.float32(bias)).tobytes()
    with pytest.raises(TypeError, match="library must be a name"):
        ok.scale(memory[:64], library=["plain"])
    with pytest.raises(TypeError, match="bias"):
        ok.scale(memory[:64], scale=0.0, bias=lambda: 1)


def test_aliased_arrays_are_told_from_separate_ones(gpu, full_paths):
    a, b = normal(0, 64), normal(1, 64)
    for _ in range(3):
        x, y = gpu.send(a), gpu.send(b)
        np.testing.assert_array_equal(ok.elementwise_add(x, x).get(), a + a)
        np.testing.assert_array_equal(ok.elementwise_add(x, y).get(), a + b)
        assert ok.elementwise_add(x, y, out=y) is y
        np.testing.assert_array_equal(y.get(), a + b)
    assert len(full_paths) == 6


def test_the_gradients_asked_for_are_told_apart(gpu, full_paths):
    dy, x, y = (gpu.send(normal(seed, 4, 4)) for seed in range(3))
    expected = {"X": dy.get() @ y.get().T, "Y": x.get().T @ dy.get()}
    for slot in "XYXYXY":
        gradient = ok.matmul_v2_grad(dy, x, y, wrt=slot)
        np.testing.assert_allclose(gradient.get(), expected[slot], atol=1e-5)
    assert len(full_paths) == 4


def test_an_out_that_partly_overlaps_an_input_leaves_the_recording_alone(gpu):
    host = normal(0, 256)
    for start in 128, 128, 128, 4, 4, 4, 128:
        memory = gpu.send(host)
        y = ok.relu(memory[:64], out=memory[start : start + 64])
        np.testing.assert_array_equal(y.get(), host[:64].clip(0))


def test_each_stream_and_each_thread_gets_its_own_work(gpu):
    host = normal(0, 4, 9)

    def calls():
        with cupy.cuda.using_allocator(gpu.allocate):
            return [ok.softmax(gpu.send(host), library="cudnn").get() for _ in range(3)]

    results = calls()
    with cupy.cuda.Stream():  # the stand-in refuses work for any other
        results += calls()
    results += calls()
    with ThreadPoolExecutor(1) as thread:
        assert not thread.submit(lambda: cuda_replay._tables.unpacked).result()
        results += thread.submit(calls).result()
    np.testing.assert_allclose(
        results, np.broadcast_to(ok.softmax(host, place="cuda_emulated"), (12, 4, 9)), rtol=1e-5
    )


def test_a_packed_filter_is_transposed_once_and_its_memory_goes_with_it(gpu):
    x, results = gpu.send(normal(0, 1, 4, 4, 3)), []
    live = len(gpu.blocks)
    for seed in 1, 2:
        packed = ok.pack_filter(gpu.send(filter := normal(seed, 5, 3, 3, 3)))
        for _ in range(3):
            gpu.queued = 0
            results.append(ok.conv2d(x, packed, library="cudnn", **NHWC).get())
        assert gpu.queued == 1
        expected = ok.conv2d(x.get(), filter, place="cuda_emulated", **NHWC)
        np.testing.assert_allclose(results[-1], expected, atol=1e-5)
    del packed
    gc.collect()
    assert len(gpu.blocks) == live


def test_a_users_kernel_runs_every_time(gpu):
    factors = iter(range(1, 5))

    @optest.register_kernel("relu", place="cuda", library="mine", dtypes=["float32"])
    def stateful(x):
        return ok.scale(x, scale=next(factors))

    x = gpu.send(np.ones(4, FLOAT32))
    assert [ok.relu(x, library="mine").get()[0] for _ in range(4)] == [1, 2, 3, 4]


def test_labels_are_checked_every_time(gpu):
    logits, soft = gpu.send(normal(0, 2, 3)), gpu.send(np.full((2, 3), 1 / 3, FLOAT32))
    for _ in range(3):
        ok.softmax_with_cross_entropy(logits, soft, soft_label=True)
    assert not any(cuda_replay._tables.unpacked.values())


def small_network(**options):
    def conv(seed, source, target, channels, residual=None):
        operands = (source, Packed(normal(seed, 4, channels, 3, 3)), normal(seed, 4), residual)
        return Step("fused_conv2d", operands, target, lambda _: NHWC | {"activation": "relu"})

    mean = {"global_pooling": True, "pooling_type": "avg", "data_format": "NHWC"}
    steps = [
        conv(0, INPUT, "trunk", 3),
        conv(1, "trunk", "branch", 4),
        conv(2, "branch", "trunk", 4, residual="trunk"),  # in place, so it needs scratch memory
        Step("pool2d", ("trunk",), "branch", lambda _: mean),
    ]
    return Network("small", FLOAT32, steps, 1, None, None, **options)


def launches_of_right_calls(gpu, net, sides, **options):
    counts = []
    for seed, side in enumerate(sides):
        images, gpu.queued = normal(seed, 2, 3, side, side), 0
        logits = net(gpu.send(images), **options).get()
        counts.append(gpu.queued)
        expected = small_network()(images, place="cuda_emulated")
        np.testing.assert_allclose(logits, expected, rtol=1e-4)
    return counts


@pytest.mark.parametrize("library", [None, "plain"])
def test_a_network_is_captured_on_its_second_call_and_then_takes_two_launches(gpu, library):
    counts = launches_of_right_calls(gpu, small_network(), [5, 5, 5, 5, 6, 6, 6], library=library)
    assert [count == 2 for count in counts] == [False, False, True, True, False, False, True]


def test_a_network_uses_no_graph_when_told_not_to_or_traced_or_captured(gpu):
    assert min(launches_of_right_calls(gpu, small_network(cuda_graph=False), [5] * 3)) > 2
    net, images = small_network(), gpu.send(normal(0, 2, 3, 5, 5))
    for _ in range(3):
        net(images)
    with optest.trace() as calls:
        net(images)
    assert len(calls) == 5
    with (stream := cupy.cuda.Stream()):
        net(images)
        stream.begin_capture()
        net(images)
        assert len(stream.captured) > 2
