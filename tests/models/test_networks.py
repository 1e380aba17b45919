from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.layers import needs_onednn

import optest
import optest_kernels as ok
from optest_kernels import models

torch = pytest.importorskip("torch")
save_file = pytest.importorskip("safetensors.torch").save_file
from support import torch_networks as peer  # noqa: E402


def images(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@pytest.fixture
def load(tmp_path):
    def load(tensors, **options):
        save_file(tensors, tmp_path / "model.safetensors")
        return models.load(tmp_path, **{"place": "cpu"} | options)

    return load


@pytest.fixture
def tensors():
    return peer.seeded_resnet("resnet18")


def error_over_peak(logits, expected):
    return np.abs(logits.astype(np.float32) - expected.numpy()).max() / expected.abs().max().item()


@pytest.mark.parametrize("name", peer.RESNETS)
def test_each_resnet_is_recognised_and_matches_torch(load, name):
    tensors, x = peer.seeded_resnet(name), images(2, 3, 45, 64)
    net = load(tensors)
    assert net.name == name
    assert error_over_peak(net(x), peer.resnet(tensors, torch.from_numpy(x))) < 1e-5


@pytest.mark.parametrize("layout", ["timm", "torchvision"])
@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize("size", peer.VGGS)
def test_each_vgg_is_recognised_and_matches_torch(load, size, normalized, layout):
    tensors, x = peer.seeded_vgg(size, normalized, layout), images(1, 3, 64, 260)
    net = load(tensors)
    assert net.name == f"vgg{size}{'_bn' * normalized}"
    assert error_over_peak(net(x), peer.vgg(tensors, torch.from_numpy(x), size)) < 1e-5


@needs_onednn
def test_a_call_that_the_library_refuses_runs_on_plain(load):
    net, x = load(peer.seeded_vgg(11, False, "torchvision")), images(1, 3, 64, 64)
    with optest.trace() as calls:
        logits = net(x, library="onednn")
    assert {call.variant.library for call in calls if call.op == "pool2d"} == {"onednn", "plain"}
    np.testing.assert_allclose(logits, net(x), atol=1e-4 * np.abs(logits).max())


@pytest.mark.parametrize(("dtype", "limit"), [("float16", 0.005), ("bfloat16", 0.04)])
@pytest.mark.parametrize(
    ("place", "library"),
    [
        ("cpu", None),
        ("cpu", "plain"),
        pytest.param("cuda_emulated", None, marks=pytest.mark.cuda_emulated),
        pytest.param("cuda", None, marks=pytest.mark.cuda),
    ],
)
def test_16_bit_activations_stay_in_that_dtype_on_every_place(
    load, tensors, place, library, dtype, limit
):
    try:
        net, x = load(tensors, dtype=dtype, place=place, library=library), images(1, 3, 20, 20)
    except ok.UnsupportedError as missing:
        pytest.skip(str(missing))
    with optest.trace() as calls:
        logits = net(x)
    assert {(call.variant.place, call.outputs[0].dtype.name) for call in calls} == {(place, dtype)}
    assert error_over_peak(logits, peer.resnet(tensors, torch.from_numpy(x))) < limit
    assert max(layer.share for layer in calls.check()) <= 1


@pytest.mark.cuda
def test_a_cuda_graph_gives_the_bits_of_separate_calls(load, tensors):
    try:
        graphed, eager = (load(tensors, place="cuda", cuda_graph=flag) for flag in (True, False))
    except ok.UnsupportedError as missing:
        pytest.skip(str(missing))
    for x in images(4, 2, 3, 32, 32):
        np.testing.assert_array_equal(graphed(x), eager(x))


def test_a_returned_result_is_never_overwritten_even_across_threads(load, tensors):
    net, batch = load(tensors), images(6, 3, 32, 32)
    with ThreadPoolExecutor(3) as pool:
        singles = list(pool.map(net, batch[:, None].astype(np.float64)))
    assert error_over_peak(np.concatenate(singles), torch.from_numpy(net(batch))) < 1e-5
    assert net(batch[:0]).shape == (0, 10)


def test_wrapper_prefixes_and_bfloat16_files_load(load, tensors):
    stored = {name: tensor.bfloat16() for name, tensor in tensors.items()}
    wrapped = load({f"module.{name}": tensor for name, tensor in stored.items()})
    plain = load({name: tensor.float() for name, tensor in stored.items()})
    np.testing.assert_array_equal(wrapped(images(1, 3, 9, 9)), plain(images(1, 3, 9, 9)))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("conv1.weight", None, "conv1.weight is missing"),
        ("layer3.1.bn2.running_var", None, "layer3.1.bn2.running_var is missing"),
        ("layer2.0.conv1.weight", lambda w: w[1:], r"layer2.0.conv1.weight has shape \(7,"),
        ("bn1.bias", lambda w: w[1:], r"bn1.bias has shape \(3,\)"),
        ("fc.weight", lambda w: w.T, "fc.weight has shape"),
        ("fc.bias", lambda w: w / 0, "fc.bias holds NaN or infinity"),
        ("fc.bias", lambda w: w.int(), "fc.bias is I32"),
        ("bn1.running_var", lambda w: -w, "bn1.running_var is negative"),
        ("layer1.1.conv2.weight", lambda w: w * 1e8, "layer1.1.conv2.weight.* overflows float16"),
        ("layer1.0.se.weight", lambda _: torch.ones(1), "unknown architecture.*layer1.0.se.weight"),
        ("conv1.bias", lambda _: torch.ones(4), "resnet18, which has no conv1.bias"),
        ("module.fc.bias", lambda _: torch.ones(10), "twice, as fc.bias and module.fc.bias"),
    ],
)
def test_a_bad_tensor_is_named(load, tensors, name, change, message):
    old = tensors.pop(name, None)
    if change:
        tensors[name] = change(old).contiguous()
    with pytest.raises(ValueError, match=message):
        load(tensors, dtype="float16")


def test_a_bad_file_is_an_error_that_names_the_cause(load, tensors, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"no \.safetensors file"):
        models.load(tmp_path)
    with pytest.raises(FileNotFoundError, match="does not exist"):
        models.load("weights/absent.safetensors")
    with pytest.raises(ValueError, match="unknown architecture"):
        load({"encoder.weight": torch.ones(2)})
    load(tensors)
    path = tmp_path / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(ValueError, match="truncated"):
        models.load(path)
    torch.save(tensors, path)
    with pytest.raises(ValueError, match="pickled checkpoints are never read"):
        models.load(path)


def test_a_hub_that_cannot_be_reached_is_named(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(OSError, match=r"someone/absent .* hub cannot be reached"):
        models.load("someone/absent")


@pytest.mark.parametrize(
    ("x", "options", "error", "message"),
    [
        (images(3, 32, 32), {}, ValueError, "must be NCHW"),
        (images(1, 32, 32, 3), {}, ValueError, "must be NCHW"),
        (images(1, 3, 31, 32), {}, ValueError, "at least 32"),
        (np.zeros((1, 3, 32, 32), np.uint8), {}, TypeError, "crop_mirror_normalize"),
        ([1.0], {}, TypeError, "not list"),
        (images(1, 3, 32, 32), {"library": "ondnn"}, ValueError, "Did you mean 'onednn'"),
        (images(1, 3, 32, 32), {"library": "cublas"}, ok.UnsupportedError, "cpu_cublas_float32"),
    ],
)
def test_a_bad_call_is_refused(load, x, options, error, message):
    with pytest.raises(error, match=message):
        load(peer.seeded_vgg(11, False, "timm"))(x, **options)


def test_a_trace_names_the_first_layer_with_a_planted_fault(load, tensors, scratch_registry):
    @optest.register_kernel("fused_conv2d", library="planted", dtypes=["float32"])
    def forgets_the_residual(x, filter, bias, residual, **attrs):
        return ok.fused_conv2d(x, filter, bias, **attrs)

    with optest.trace() as calls:
        load(tensors)(images(1, 3, 32, 32), library="planted")
    with pytest.raises(AssertionError, match="first wrong layer 4: fused_conv2d on cpu_planted"):
        calls.check()
