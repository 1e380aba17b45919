"""Each scalar PTX instruction, on edge and random operands, against the manual's definition.

The right values come from support/ptx_manual. ptxas assembles the same source, so each form is a
real one.
"""

import functools
import math
import random

import numpy as np
import pytest
from support.ptx_manual import ANY, signed, width
from support.ptx_manual.floats import CONVERSION, FLOAT, FP8
from support.ptx_manual.integers import INTEGER
from support.ptx_manual.rounding import DTYPES, to_bits, to_float

import optest

SAMPLES = 96


def sample(kind, rng):
    """Bits of a `kind`: an edge, a value of few digits such as makes ties, or any bits at all."""
    bits = width(kind)
    if kind.endswith("x2"):
        return sample(kind[:-2], rng) << bits // 2 | sample(kind[:-2], rng)
    top = 2 ** (bits - 1)
    few_digits = sum(rng.choice([1, -1]) * 2 ** rng.randrange(bits) for _ in range(3))
    choices = [rng.choice([0, 1, top - 1, top, -1]), few_digits, rng.getrandbits(bits)]
    if kind in DTYPES:
        one = to_bits(1, kind)
        edges = [math.inf, -math.inf, 0.5, 1, -1, 2.5, -3.5, 448, 464, 65520, 2**31, -(2**63), 3e38]
        choices += [
            to_bits(rng.choice(edges), kind),
            one + few_digits % (top >> 5),
            rng.randrange(top >> 4),
        ]
        choices += [to_bits(rng.gauss(0, 3), kind)] * 2
    else:
        choices.append(rng.randrange(70))
    return rng.choice(choices) % 2**bits


def values(bits, kind):
    """The elements that the bits hold, lowest first."""
    if kind.endswith("x2"):
        return [to_float(bits >> shift, kind[:-2]) for shift in (0, width(kind) // 2)]
    if kind in DTYPES:
        return [to_float(bits, kind)]
    return [signed(bits, width(kind)) if kind[0] == "s" else bits % 2 ** width(kind)]


def source_for(table):
    """One kernel for the table. Instruction n reads x[n][0..3][thread] and writes y[n][thread]."""
    statements = []
    for n, (text, (result, sources, _)) in enumerate(table.items()):
        sizes = dict(zip("dabce", (max(width(t), 16) for t in [result, *sources]), strict=False))
        ptx = [f".reg .b{size} {name}" for name, size in sizes.items()] + [".reg .pred p, q"]
        ptx += [
            f"ld.global.b{sizes[name]} {name}, [%0+{(4 * n + i) * SAMPLES * 8}]"
            for i, name in enumerate(list(sizes)[1:])
        ]
        ptx += [text, f"st.global.b{sizes['d']} [%1+{n * SAMPLES * 8}], d"]
        statements.append(f'asm volatile("{{ {"; ".join(ptx)}; }}" :: "l"(x), "l"(y));')
    body = "\n".join(statements)
    return (
        f"__global__ void k(size_t* x, size_t* y) {{ x += threadIdx.x, y += threadIdx.x;\n{body} }}"
    )


def disagreements(table):
    rng = random.Random(0)
    pools = functools.cache(lambda kind, position: [sample(kind, rng) for _ in range(SAMPLES)])
    x, y = np.zeros((len(table), 4, SAMPLES), np.uint64), np.zeros((len(table), SAMPLES), np.uint64)
    for row, (_, sources, _) in zip(x, table.values(), strict=True):
        row[: len(sources)] = np.array([pools(t, i) for i, t in enumerate(sources)], np.uint64)
    optest.RawKernel(source_for(table), "k")(1, SAMPLES, (x, y))
    decode = functools.cache(values)
    for (text, (result, sources, definition)), inputs, outputs in zip(
        table.items(), x, y, strict=True
    ):
        for given, got in zip(inputs.T.tolist(), outputs.tolist(), strict=True):
            operands = list(map(decode, given, sources))
            expected = list(map(definition, *operands))
            expected = expected[0] if isinstance(expected[0], list) else expected
            if expected == [ANY]:
                continue
            if result.removesuffix("x2") not in DTYPES:
                expected = values(int(expected[0]), result)
            if repr(actual := values(got, result)) != repr(expected):  # which tells -0 from 0
                yield f"{text} of {operands} gave {actual}, not {expected}"
                break


@pytest.mark.parametrize("table", [INTEGER, FLOAT, CONVERSION], ids=["integer", "float", "cvt"])
@pytest.mark.filterwarnings("error:a GPU would not run", "ignore::RuntimeWarning")
def test_instructions_follow_the_manual(table):
    assert not "\n".join(disagreements(table))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_fp8_conversions_run_though_they_need_a_later_gpu():
    with pytest.warns(UserWarning, match="requires .target sm_89"):
        assert not "\n".join(disagreements(FP8))
