"""ResNet-50 and LeNet beside torch, ONNX Runtime and OpenVINO.

python benchmarks/networks.py [resnet] [batch] [memory] [lenet]
"""

import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[1]
sys.path[:0] = [str(ROOT), str(ROOT / "kernels"), str(ROOT / "tests")]

from optest.bench.timing import time_each  # noqa: E402
from optest_kernels import models, peers  # noqa: E402
from optest_kernels.core.dtypes import BFLOAT16, FLOAT32  # noqa: E402

MODEL = "timm/resnet50.a1_in1k"
DTYPES = ("float32", "float16", "bfloat16")
PHOTOS = "chelsea coffee astronaut motorcycle_left horse coins camera clock_motion"


def photos():
    import skimage

    from examples import classify

    folder = Path(skimage.__file__).with_name("data")
    return np.concatenate(
        [classify.prepare(classify.read_photo(folder / f"{n}.png")) for n in PHOTOS.split()]
    )


def torch_resnet(dtype):
    """In channels-last, which is torch's faster layout."""
    import torch
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file
    from support.torch_networks import resnet

    def converted(tensor):
        layout = torch.channels_last if tensor.ndim == 4 else torch.preserve_format
        return tensor.to(getattr(torch, dtype), memory_format=layout)

    stored = load_file(hf_hub_download(MODEL, "model.safetensors"))
    weights = {name: converted(tensor) for name, tensor in stored.items()}
    run = torch.inference_mode()(lambda x: resnet(weights, converted(torch.from_numpy(x))))
    return lambda x: peers.to_numpy(run(x))


def onnx_resnet(batch):
    """The plain graph, which a peer folds, fuses and re-lays as it sees fit."""
    from huggingface_hub import hf_hub_download
    from onnx import TensorProto, helper, numpy_helper
    from safetensors.numpy import load_file

    weights, nodes = load_file(hf_hub_download(MODEL, "model.safetensors")), []

    def node(op, *inputs, **attrs):
        nodes.append(helper.make_node(op, inputs, [f"value{len(nodes)}"], **attrs))
        return nodes[-1].output[0]

    def conv(x, name, norm, stride=1):
        pads = [weights[f"{name}.weight"].shape[-1] // 2] * 4
        y = node("Conv", x, f"{name}.weight", strides=[stride] * 2, pads=pads)
        parts = ("weight", "bias", "running_mean", "running_var")
        return node("BatchNormalization", y, *(f"{norm}.{part}" for part in parts))

    x = node("Relu", conv("x", "conv1", "bn1", 2))
    x = node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, depth in enumerate((3, 4, 6, 3), 1):
        for index in range(depth):
            block, stride = f"layer{stage}.{index}", 2 if stage > 1 and index == 0 else 1
            y = node("Relu", conv(x, f"{block}.conv1", f"{block}.bn1"))
            y = node("Relu", conv(y, f"{block}.conv2", f"{block}.bn2", stride))
            y = conv(y, f"{block}.conv3", f"{block}.bn3")
            if index == 0:
                x = conv(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
            x = node("Relu", node("Add", y, x))
    x = node(
        "Gemm", node("Flatten", node("GlobalAveragePool", x)), "fc.weight", "fc.bias", transB=1
    )
    return helper.make_graph(
        nodes,
        "resnet50",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, (batch, 3, 224, 224))],
        [helper.make_tensor_value_info(x, TensorProto.FLOAT, None)],
        [numpy_helper.from_array(w, name) for name, w in weights.items() if w.ndim],
    )


def resnet(batch=1):
    graph, x = onnx_resnet(batch), photos()[:batch]
    session = peers.onnx_session(graph)
    nets = {
        **{("ours", t): models.load(MODEL, dtype=t, place="cpu") for t in DTYPES},
        **{("torch", t): torch_resnet(t) for t in ("float32", "bfloat16")},
        **{("OpenVINO", t.name): peers.openvino_function(graph, t) for t in (FLOAT32, BFLOAT16)},
        ("ONNX Runtime", "float32"): lambda x: session.run(None, {"x": x})[0],
    }
    logits = {key: net(x).astype(np.float32) for key, net in nets.items()}
    seconds = time_each({key: lambda net=net: net(x) for key, net in nets.items()})
    right = logits["ONNX Runtime", "float32"]
    for name, dtype in nets:
        # A peer's float32 stands in for float16, which few CPUs compute in.
        rivals = [key for key in nets if key[0] != "ours" and key[1] in (dtype, "float32")]
        fastest, found = min(rivals, key=seconds.get), logits[name, dtype]
        leads = right.max(1) - right[np.arange(batch), found.argmax(1)]
        print(
            f"ResNet-50, batch {batch}, {name:<13}{dtype:<9}{seconds[name, dtype] * 1e3:8.1f} ms,"
            f" {seconds[name, dtype] / seconds[fastest]:5.2f} of {' '.join(fastest)}; logits"
            f" within {np.abs(found - right).max():.1e}; {np.count_nonzero(leads)} other top"
            f" class(es), led by up to {leads.max():.3f}"
        )


def memory():
    """Each in a process of its own, loading included."""
    for contender in "ours-float32", "ours-float16", "torch-float32":
        subprocess.run([sys.executable, __file__, contender], check=True)


def peak_memory(contender):
    library, dtype = contender.split("-")
    net = (
        torch_resnet(dtype) if library == "torch" else models.load(MODEL, dtype=dtype, place="cpu")
    )
    for _ in range(3):
        net(np.ones((8, 3, 224, 224), np.float32))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"ResNet-50, batch 8, {library} {dtype}: peak resident memory {peak:.0f} MiB")


class TorchLeNet:
    def __init__(self, rng):
        import torch
        from torch import nn

        self.net = nn.Sequential(
            *(nn.Conv2d(1, 20, 5), nn.MaxPool2d(2), nn.Conv2d(20, 50, 5), nn.MaxPool2d(2)),
            *(nn.Flatten(), nn.Linear(800, 500), nn.ReLU(), nn.Linear(500, 10)),
        )
        for layer in filter(lambda layer: hasattr(layer, "weight"), self.net):
            bound = (3 / layer.weight[0].numel()) ** 0.5
            layer.weight.data = torch.tensor(rng.uniform(-bound, bound, layer.weight.shape)).float()
            layer.bias.data.zero_()
        self.net.to(memory_format=torch.channels_last)
        self.solver = torch.optim.SGD(self.net.parameters(), 0.01, 0.9, weight_decay=0.0005)

    def train_step(self, images, labels):
        from torch.nn.functional import cross_entropy

        self.solver.zero_grad()
        loss = cross_entropy(self.net(peers.to_torch(images)), peers.to_torch(labels))
        loss.backward()
        self.solver.step()
        return loss.item()


def lenet():
    from examples import train_lenet

    makers = {
        "torch": TorchLeNet,
        "ours, oneDNN": lambda rng: models.LeNet(rng, use_mkldnn=True),
        "ours, plain": models.LeNet,
    }
    seconds, losses = dict.fromkeys(makers, np.inf), {}
    for name in [*makers] * 3:
        rng = np.random.RandomState(train_lenet.SEED)
        training, _ = train_lenet.read_digits(train_lenet.bundled_digits(), rng)
        net, start = makers[name](rng), time.perf_counter()
        losses[name] = np.array(list(train_lenet.train(net, *training)))
        seconds[name] = min(seconds[name], time.perf_counter() - start)
    for name in makers:
        print(
            f"LeNet, 240 steps, {name:<13}{seconds[name]:5.2f} s,"
            f" {seconds[name] / seconds['torch']:.2f} of torch; losses within"
            f" {np.abs(losses[name] - losses['torch']).max():.1e}"
        )


if __name__ == "__main__":
    parts = {"memory": memory, "resnet": resnet, "batch": lambda: resnet(8), "lenet": lenet}
    for part in sys.argv[1:] or parts:
        parts[part]() if part in parts else peak_memory(part)
