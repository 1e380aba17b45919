"""Quantized inputs."""

import re
import shlex

import numpy as np
import pytest
from support.cases import failure_of

import optest
from benchmarks.checker import low_precision as faults
from optest import Quantized, cli
from optest_kernels.core.dtypes import BFLOAT16, E8M0, FLOAT4, FLOAT8S

E4M3 = FLOAT8S[0]
RNG = np.random.default_rng(0)
CODES = RNG.normal(0, 2, (6, 64)).astype(E4M3)
BYTES = RNG.integers(0, 256, (6, 32), np.uint8)
FLOAT4S = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], np.float32)


def same(x):
    return x


def scales(*shape, dtype=np.float32):
    return np.random.default_rng(1).uniform(0.1, 2, shape).astype(dtype)


def nibbles(packed, order=(0, 4)):
    return np.stack([packed >> shift & 15 for shift in order], -1).reshape(len(packed), -1)


def floats(x):
    return x.astype(np.float32)


def spread(scales, *block):
    return np.kron(floats(scales), np.ones(block, np.float32))


# By name: the argument, and a kernel that decodes it.
SCHEMES = {
    "tensor": (Quantized(CODES, np.float32(0.3), "float8_e4m3fn"), lambda c, s: floats(c) * s),
    "row": (Quantized(CODES, scales(6), "float8_e4m3fn"), lambda c, s: floats(c) * s[:, None]),
    "column": (Quantized(CODES, scales(1, 64), "float8_e4m3fn"), lambda c, s: floats(c) * s),
    "tiles with tails": (
        Quantized(CODES, scales(2, 3), "float8_e4m3fn", block=(4, 24)),
        lambda c, s: floats(c) * spread(s, 4, 24)[:6, :64],
    ),
    "mxfp8 in bytes": (
        Quantized(CODES.view(np.uint8), scales(6, 2, dtype=E8M0).view(np.uint8), "mxfp8"),
        lambda c, s: floats(c.view(E4M3)) * spread(s.view(E8M0), 1, 32),
    ),
    "mxfp4": (
        Quantized(CODES.astype(FLOAT4), scales(6, 2, dtype=E8M0), "mxfp4"),
        lambda c, s: floats(c) * spread(s, 1, 32),
    ),
    "nvfp4": (
        Quantized(
            BYTES, scales(6, 4, dtype=E4M3), "nvfp4", global_scale=np.float32(0.01), packed=True
        ),
        lambda c, s, g: FLOAT4S[nibbles(c)] * spread(s, 1, 16) * g,
    ),
    "int8 by group": (
        Quantized(BYTES.view(np.int8), scales(3, 32), "int8", block=2, axis=0),
        lambda c, s: floats(c) * spread(s, 2, 1),
    ),
    "int4 packed": (
        Quantized(BYTES, scales(6, 2), "int4", block=32, packed=True),
        lambda c, s: (floats(nibbles(c) ^ 8) - 8) * spread(s, 1, 32),
    ),
    "uint4 in words": (
        Quantized(
            BYTES.view(np.int32),
            scales(6, 2, dtype=np.float16),
            "uint4",
            block=32,
            zero_points=np.full((6, 2), 8, np.uint8),
            packed=True,
        ),
        lambda c, s, z: (floats(nibbles(c, range(0, 32, 4))) - spread(z, 1, 32)) * spread(s, 1, 32),
    ),
}


@pytest.mark.parametrize("name", SCHEMES)
def test_each_part_must_be_read(name):
    given, decode = SCHEMES[name]
    result = optest.check(lambda q: decode(*q).astype(BFLOAT16), same, given)
    assert {"codes", "scales"} <= set(result.probes)
    for at, part in enumerate(given.parts().values()):
        # Right on the given inputs, since it holds a copy of them.
        def stale(q, at=at, part=part):
            return decode(*q[:at], part, *q[at + 1 :])

        assert ("'scales'" if at else "'codes'") in failure_of(optest.check, stale, same, given)


def test_a_neighbours_scale_is_caught_though_the_given_ones_are_equal():
    given = Quantized(CODES, np.ones((6, 2), E8M0), "mxfp8")
    text = failure_of(
        optest.check, lambda q: floats(q[0]) * spread(q[1][:, ::-1], 1, 32), same, given
    )
    assert "probe 'scales'" in text


def test_a_large_call_is_probed_on_a_smaller_one_that_has_several_blocks():
    given = Quantized(np.resize(CODES, (128, 2048)), np.ones((128, 16), "f"), "float8_e4m3fn", 128)
    text = failure_of(optest.check, lambda q: floats(q[0]) * q[1][:, :1], same, given, vary=True)
    assert "probe 'scales'" in text
    assert "The probes ran on input 0.codes (" in text


def test_swapped_nibbles():
    given, decode = SCHEMES["nvfp4"]
    failure_of(optest.check, lambda q: decode(q[0] >> 4 | q[0] << 4, *q[1:]), same, given)


@pytest.mark.parametrize("fault", [None, *faults.PRODUCT_FAULTS])
def test_faults_of_a_block_scaled_product(fault):
    x, y = np.random.default_rng(0).standard_normal((2, 16, 4096 if fault else 512))
    operands = faults.fp8_blocks(x), faults.fp8_blocks(y)
    if fault is None:
        faults.check_product(*operands, fault)
    else:
        failure_of(faults.check_product, *operands, fault)


def test_the_gradient_of_the_other_operand():
    weights, decode = SCHEMES["int4 packed"]
    x = RNG.standard_normal((5, 6), np.float32)
    optest.check_grad(lambda g, x, w: g @ decode(*w).T, np.matmul, x, weights)
    failure_of(
        optest.check_grad, lambda g, x, w: g @ decode(w[0], w[1][::-1]).T, np.matmul, x, weights
    )
    with pytest.raises(ValueError, match="must name distinct floating inputs"):
        optest.check_grad(lambda g, x, w: x, np.matmul, x, weights, wrt=1)


@pytest.mark.parametrize("name", ["row", "mxfp8 in bytes", "uint4 in words"])
def test_varied_calls_are_whole_blocks(name):
    (given, decode), seen = SCHEMES[name], set()

    def kernel(q):
        seen.add(q[0].shape)
        return decode(*q)

    assert optest.check(kernel, same, given, shapes="m k").refused == ()
    assert min(len(set(sizes)) for sizes in zip(*seen, strict=True)) > 3


def test_a_fault_past_the_given_blocks_is_shrunk_and_replayed(folder, tmp_path, capsys):
    (source := tmp_path / "blocks.py").write_text(
        "import numpy as np\n"
        "def reference(x): return x\n"
        "def kernel(q):\n"
        "    blocks = np.minimum(np.arange(q[0].shape[1]) // 32, 1)\n"
        "    return q[0].astype('float32') * q[1].astype('float32')[:, blocks]\n"
    )
    module = optest.loading.load_source(str(source))
    text = failure_of(optest.check, module.kernel, module.reference, SCHEMES["mxfp4"][0], vary=True)
    assert "Shrunk to input 0.codes (1, " in text
    assert cli.main(shlex.split(re.search(r"Replay: optest (.*)", text)[1])) == 1
    assert "elements are wrong" in capsys.readouterr().out


def test_torch_scaled_mm():
    torch = pytest.importorskip("torch")
    a, b = torch.randn(2, 16, 64, generator=torch.manual_seed(0)).to(torch.float8_e4m3fn)
    a, b = (
        Quantized(x, torch.rand(s) + 1, "float8_e4m3fn") for x, s in ((a, (16, 1)), (b.T, (1, 16)))
    )

    def product(a, b):
        return torch._scaled_mm(a[0], b[0], a[1], b[1], out_dtype=torch.bfloat16)

    optest.check(product, torch.matmul, a, b, out_dtype=torch.bfloat16, layout="contiguous")
    failure_of(optest.check, lambda a, b: product(a, (b[0], a[1].view(1, 16))), torch.matmul, a, b)


def test_torchs_pairs_of_fp4_reach_the_kernel_as_such():
    torch = pytest.importorskip("torch")
    codes = torch.from_numpy(BYTES).view(torch.float4_e2m1fn_x2)
    given = Quantized(codes, torch.ones(6, 2).to(torch.float8_e8m0fnu), "mxfp4", packed=True)

    def decode(q):
        assert (q[0].dtype, q[1].dtype) == (torch.float4_e2m1fn_x2, torch.float8_e8m0fnu)
        values = torch.from_numpy(FLOAT4S[nibbles(q[0].view(torch.uint8).numpy())])
        return values * q[1].float().repeat_interleave(32, 1)

    optest.check(decode, same, given)


@pytest.mark.parametrize(
    ("arguments", "keywords", "error", "words"),
    [
        ((CODES, scales(6, 2), "mxfp9"), {}, ValueError, "Did you mean 'mxfp8'"),
        ((CODES, scales(6, 3), "mxfp8"), {}, ValueError, "input 0: its scales have shape (6, 3)"),
        ((CODES, scales(2, 6), "mxfp8"), {}, ValueError, "need (6, 2)"),
        ((CODES, scales(5), "float8_e4m3fn"), {}, ValueError, "need (6, 1)"),
        ((CODES, scales(6, 2), "mxfp4"), {}, ValueError, "float4_e2m1fn, or held in bytes"),
        ((BYTES, scales(6, 1), "mxfp4"), {}, ValueError, "Are they packed?"),
        ((BYTES, scales(6, 2), "mxfp8"), {"packed": True}, ValueError, "only 4-bit codes"),
        ((CODES, scales(6, 2), "mxfp8"), {"block": 0}, ValueError, "block is a positive integer"),
        ((CODES, scales(6, 2), "mxfp8"), {"axis": 2}, ValueError, "lack an axis"),
        ((CODES, scales(6, 2), "mxfp8"), {"global_scale": scales(2)}, ValueError, "one number"),
        ((CODES, scales(6, 2), "mxfp8"), {"zero_points": scales(6)}, ValueError, "its zero_points"),
        ((CODES, scales(6, 2, dtype=int), "mxfp8"), {}, ValueError, "scales are floats"),
        ((CODES, 0.5, "float8_e4m3fn"), {}, TypeError, "an array as scales, not float"),
    ],
)
def test_misuse(arguments, keywords, error, words):
    with pytest.raises(error, match=re.escape(words)):
        optest.check(same, same, Quantized(*arguments, **keywords))


def test_a_wrong_gradient_beside_codes_is_not_blamed_on_the_references_autograd():
    torch = pytest.importorskip("torch")
    x, values = torch.randn(2, 4, 32, generator=torch.Generator().manual_seed(0))
    weight = Quantized((40 * values).to(torch.int8), torch.full((4, 1), 0.02), "int8")

    def backward(dy, x, w):
        return 2 * dy @ (w[0] * w[1])

    assert "autograd" not in failure_of(
        optest.check_grad, backward, lambda x, w: x @ w.T, x, weight
    )
