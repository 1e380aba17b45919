"""Each scalar PTX instruction, on edge and random operands, against the manual's definition.

The right values come from Python's integers and fractions. ptxas assembles the same source, so
each form is a real one.
"""

import functools
import itertools
import math
import operator
import random
import re
from fractions import Fraction

import numpy as np
import pytest
from support.ptx_numbers import DTYPES, exact, flushed, rounded, to_bits, to_float

import optest

SAMPLES = 96
MODES = ("rn", "rz", "rm", "rp")
ANY = None  # where the manual leaves a result open
INTEGER, FLOAT, CONVERSION, FP8 = {}, {}, {}, {}  # text -> result type, source types, definition


def width(kind):
    bits = 8 if kind.startswith("e") else int(re.search(r"\d+", kind)[0])
    return bits * (2 if kind.endswith("x2") else 1)


def define(table, text, types, definition):
    """`text` calls its result d and its sources a, b, c and e. A bare opcode takes them all."""
    result, *sources = types.split()
    if " " not in text:
        text = f"{text} {', '.join('dabce'[: len(sources) + 1])}"
    table[text] = (result, sources, definition)


def signed(x, bits):
    return (x + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def clamp(x, kind):
    bits = width(kind)
    least = -(2 ** (bits - 1)) if kind[0] == "s" else 0
    return min(max(x, least), least + 2**bits - 1)


def bit_list(x, bits):
    return [x >> i & 1 for i in range(bits)]


def from_bits(bits):
    return sum(bit << i for i, bit in enumerate(bits))


def quotient(a, b):
    return math.trunc(Fraction(a, b))


def extract(a, start, length, kind):
    top, start, length = width(kind) - 1, start & 255, length & 255
    fill = a >> min(start + length - 1, top) & 1 if kind[0] == "s" and length else 0
    return from_bits(
        a >> start + i & 1 if i < length and start + i <= top else fill for i in range(top + 1)
    )


def insert(field, base, start, length, bits):
    start, length = start & 255, length & 255
    return from_bits(
        (field >> i - start if start <= i < start + length else base >> i) & 1 for i in range(bits)
    )


def permute(a, b, sources):
    data = (b << 32 | a).to_bytes(8, "little")
    picked = [(255 * (data[n & 7] >> 7) if n & 8 else data[n]) for n in sources]
    return int.from_bytes(bytes(picked), "little")


def parts(x, bits, sign):
    found = [x >> i & 2**bits - 1 for i in range(0, 32, bits)]
    return [signed(part, bits) if sign == "s" else part for part in found]


def define_integers(t):
    n, wide, add = width(t), f"{t[0]}{2 * width(t)}", functools.partial(define, INTEGER)
    for name, function in {
        "add": operator.add,
        "sub": operator.sub,
        "min": min,
        "max": max,
    }.items():
        add(f"{name}.{t}", f"{t} {t} {t}", function)
    add(f"mul.lo.{t}", f"{t} {t} {t}", operator.mul)
    add(f"mul.hi.{t}", f"{t} {t} {t}", lambda a, b: a * b >> n)
    add(f"mad.lo.{t}", f"{t} {t} {t} {t}", lambda a, b, c: a * b + c)
    add(f"mad.hi.{t}", f"{t} {t} {t} {t}", lambda a, b, c: (a * b >> n) + c)
    add(f"sad.{t}", f"{t} {t} {t} {t}", lambda a, b, c: abs(a - b) + c)
    nonzero = f"setp.ne.{t} p, b, 0; @p"
    add(f"{nonzero} div.{t} d, a, b", f"{t} {t} {t}", lambda a, b: quotient(a, b) if b else ANY)
    add(
        f"{nonzero} rem.{t} d, a, b",
        f"{t} {t} {t}",
        lambda a, b: a - b * quotient(a, b) if b else ANY,
    )
    add(f"shr.{t}", f"{t} {t} u32", lambda a, b: a >> min(b, n))
    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        test = getattr(operator, name)
        add(f"setp.{name}.{t} p, a, b; selp.u32 d, 1, 0, p", f"u32 {t} {t}", test)
    if t[0] == "s":
        add(f"abs.{t}", f"{t} {t}", abs)
        add(f"neg.{t}", f"{t} {t}", operator.neg)
    else:
        b_, logic = f"b{n}", {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
        for name, function in logic.items():
            add(f"{name}.{b_}", f"{t} {t} {t}", function)
        add(f"not.{b_}", f"{t} {t}", operator.invert)
        add(f"cnot.{b_}", f"{t} {t}", operator.not_)
        add(f"shl.{b_}", f"{t} {t} u32", lambda a, b: a << min(b, n))
    if n < 64:
        add(f"mul.wide.{t}", f"{wide} {t} {t}", operator.mul)
        add(f"mad.wide.{t}", f"{wide} {t} {t} {wide}", lambda a, b, c: a * b + c)
    if n == 16:
        return

    def top(a):
        return (~a if a < 0 else a).bit_length() - 1

    add(f"bfind.{t}", f"u32 {t}", top)
    add(f"bfind.shiftamt.{t}", f"u32 {t}", lambda a: n - 1 - top(a) if top(a) >= 0 else -1)
    add(f"bfe.{t}", f"{t} {t} u32 u32", lambda a, b, c: extract(a, b, c, t))
    if t[0] == "u":
        add(f"popc.b{n}", f"u32 {t}", int.bit_count)
        add(f"clz.b{n}", f"u32 {t}", lambda a: n - a.bit_length())
        add(f"brev.b{n}", f"{t} {t}", lambda a: from_bits(bit_list(a, n)[::-1]))
        add(f"bfi.b{n}", f"{t} {t} {t} u32 u32", lambda *sources: insert(*sources, n))
        four = f"{t} {t} {t} {t}"
        add(f"add.cc.{t} d, a, b; addc.{t} d, c, 0", four, lambda a, b, c: c + (a + b >> n))
        add(f"sub.cc.{t} d, a, b; subc.{t} d, c, 0", four, lambda a, b, c: c - (a < b))
        add(
            f"mad.lo.cc.{t} d, a, b, c; madc.hi.{t} d, a, b, 0",
            four,
            lambda a, b, c: a * b + c >> n,
        )


def define_words():
    add, three = functools.partial(define, INTEGER), "u32 u32 u32 u32"
    add("add.sat.s32", "s32 s32 s32", lambda a, b: clamp(a + b, "s32"))
    add("sub.sat.s32", "s32 s32 s32", lambda a, b: clamp(a - b, "s32"))
    add("mad.hi.sat.s32", "s32 s32 s32 s32", lambda a, b, c: clamp((a * b >> 32) + c, "s32"))
    add("mul24.lo.s32", "s32 s32 s32", lambda a, b: signed(a, 24) * signed(b, 24))
    add("mad24.hi.u32", three, lambda a, b, c: (a % 2**24 * (b % 2**24) >> 16) + c)
    add("lop3.b32 d, a, b, c, 0xca", three, lambda a, b, c: a & b | ~a & c)
    add("slct.u32.s32", "u32 u32 u32 s32", lambda a, b, c: a if c >= 0 else b)
    add("set.lo.u32.u32", "u32 u32 u32", lambda a, b: -(a < b))
    add("set.ge.f32.s32", "f32 s32 s32", lambda a, b: float(a >= b))
    add(
        "setp.ne.u32 p, c, 0; setp.lt.and.u32 q|p, a, b, !p; selp.u32 d, 1, 0, p; @q mov.u32 d, 2",
        three,
        lambda a, b, c: 0 if c else 2 if a < b else 1,
    )
    add("mov.b32 d, {a, b}", "u32 u16 u16", lambda a, b: b << 16 | a)
    add("mov.b64 {_, d}, a", "u32 u64", lambda a: a >> 32)
    add(
        "fns.b32 d, a, 3, 2",
        "u32 u32",
        lambda a: [*(i for i in range(3, 32) if a >> i & 1), -1, -1][1],
    )
    add("fns.b32 d, a, 9, -1", "u32 u32", lambda a: (a % 2**10).bit_length() - 1)
    for mode, limit in {"wrap": lambda n: n % 32, "clamp": lambda n: min(n, 32)}.items():
        add(f"shf.l.{mode}.b32", three, lambda a, b, c, f=limit: (b << 32 | a) << f(c) >> 32)
        add(f"shf.r.{mode}.b32", three, lambda a, b, c, f=limit: (b << 32 | a) >> f(c))
        add(f"bmsk.{mode}.b32", "u32 u32 u32", lambda a, b, f=limit: 2 ** f(b) - 1 << f(a))
        add(f"szext.{mode}.s32", "s32 s32 u32", lambda a, b, f=limit: f(b) and signed(a, f(b)))
    add("prmt.b32", three, lambda a, b, c: permute(a, b, parts(c, 4, "u")[:4]))
    byte_sources = {
        "f4e": lambda c, i: c + i,
        "b4e": lambda c, i: (c - i) % 8,
        "rc8": lambda c, i: c,
        "ecl": max,
        "ecr": min,
        "rc16": lambda c, i: c % 2 * 2 + i % 2,
    }
    for mode, source in byte_sources.items():
        add(
            f"prmt.b32.{mode}",
            three,
            lambda a, b, c, f=source: permute(a, b, [f(c % 4, i) for i in range(4)]),
        )
    for (name, bits, first), (x, y) in itertools.product(
        [("dp4a", 8, 0), ("dp2a.lo", 16, 0), ("dp2a.hi", 16, 2)], ["su", "us"]
    ):
        add(
            f"{name}.{x}32.{y}32",
            three,
            lambda a, b, c, bits=bits, first=first, x=x, y=y: (
                c + sum(map(operator.mul, parts(a, bits, x), parts(b, 8, y)[first:]))
            ),
        )


def nan_aware(choose, keeps_nan):
    def definition(a, b):
        if math.isnan(a) or math.isnan(b):
            return math.nan if keeps_nan else b if math.isnan(a) else a
        return choose(a, b, key=lambda x: (x, math.copysign(1, x)))

    return definition


def saturate(x):
    return min(x, 1.0) if x > 0 else 0.0


def relu(x):
    return 0.0 if x <= 0 else x


def arithmetic(name, t, mode):
    def definition(*sources):
        if name == "sqrt":  # to far more bits than any format has, and odd if inexact
            if not 0 < sources[0] < math.inf:
                return math.nan if sources[0] < 0 else sources[0]
            square = int(Fraction(sources[0]) * 2**2400)
            root = math.isqrt(square)
            return rounded(Fraction(root | (root * root != square), 2**1200), t, mode)
        if name == "fma" and math.isinf(sources[2]) and all(map(math.isfinite, sources[:2])):
            return sources[2]
        if mode == "rm" and name in ("add", "sub", "fma"):  # only here do opposites sum to -0
            flipped = [x if (name, i) == ("fma", 0) else -x for i, x in enumerate(sources)]
            return -arithmetic(name, t, "rp")(*flipped)
        return rounded(exact(OPERATIONS[name][1], *sources), t, mode)

    return definition


OPERATIONS = {
    "add": (2, operator.add),
    "sub": (2, operator.sub),
    "mul": (2, operator.mul),
    "fma": (3, lambda a, b, c: a * b + c),
    "div": (2, operator.truediv),
    "rcp": (1, lambda a: 1 / a),
    "sqrt": (1, None),
}


def define_floats(t):
    scalar = t.removesuffix("x2")
    is_wide, is_half = t in ("f32", "f64"), scalar == "f16"

    def add(text, count, definition):
        define(FLOAT, text, f"{t} " * (count + 1), definition)

    names = list(OPERATIONS) if is_wide else ["add", "sub", "mul", "fma"] if is_half else ["fma"]
    for name, mode in itertools.product(names, MODES if is_wide else ["rn"]):
        add(f"{name}.{mode}.{t}", OPERATIONS[name][0], arithmetic(name, scalar, mode))
    fma = arithmetic("fma", scalar, "rn")
    if t == "f32" or is_half:
        add(f"fma.rn.sat.{t}", 3, lambda *xs: saturate(fma(*xs)))
        for name in ("add", "mul"):
            plain = arithmetic(name, scalar, "rn")
            add(
                f"{name}.rn.ftz.{t}",
                2,
                lambda a, b, f=plain: flushed(f(flushed(a, scalar), flushed(b, scalar)), scalar),
            )
    if not is_wide:
        add(f"fma.rn.relu.{t}", 3, lambda *xs: relu(fma(*xs)))
    for name, choose in {"min": min, "max": max}.items():
        add(f"{name}.{t}", 2, nan_aware(choose, False))
        if t != "f64":
            add(f"{name}.NaN.{t}", 2, nan_aware(choose, True))
    add(f"abs.{t}", 1, abs)
    add(f"neg.{t}", 1, operator.neg)
    if is_half:
        add(f"set.gtu.{t}.{t}", 2, lambda a, b: float(not a <= b))
    if not is_wide:
        return
    add(f"copysign.{t}", 2, lambda a, b: math.copysign(b, a) if a == a else ANY)
    tests = {"num": lambda a, b: a == a and b == b, "nan": lambda a, b: a != a or b != b}
    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        test = getattr(operator, name)
        tests[name] = lambda a, b, f=test: a == a and b == b and f(a, b)
        tests[f"{name}u"] = lambda a, b, f=test: a != a or b != b or f(a, b)
    for name, test in tests.items():
        define(FLOAT, f"setp.{name}.{t} p, a, b; selp.u32 d, 1, 0, p", f"u32 {t} {t}", test)
    classes = {
        "finite": math.isfinite,
        "infinite": math.isinf,
        "notanumber": math.isnan,
        "normal": lambda a: math.isfinite(a) and flushed(a, t) == a,
        "subnormal": lambda a: a == a and flushed(a, t) != a,
    }
    for name, test in classes.items():
        define(FLOAT, f"testp.{name}.{t} p, a; selp.u32 d, 1, 0, p", f"u32 {t}", test)


def define_approximations():
    functions = {"ex2": np.exp2, "lg2": np.log2, "sin": np.sin, "cos": np.cos, "tanh": np.tanh}
    for name, function in {**functions, "rsqrt": lambda x: 1 / np.sqrt(x)}.items():
        define(
            FLOAT,
            f"{name}.approx.f32",
            "f32 f32",
            lambda a, f=function: rounded(float(f(a)), "f32"),
        )
    define(FLOAT, "ex2.approx.f16x2", "f16x2 f16x2", lambda a: rounded(float(np.exp2(a)), "f16"))
    divide = arithmetic("div", "f32", "rn")
    define(FLOAT, "div.full.f32", "f32 f32 f32", divide)
    define(
        FLOAT,
        "div.approx.f32",
        "f32 f32 f32",
        lambda a, b: divide(a, b * math.inf if abs(b) > 2**126 else b),
    )


def integral(a, mode):
    choose = {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}[mode]
    return math.copysign(choose(a), a) if math.isfinite(a) else a


def to_integer(a, source, target, mode):
    if math.isnan(a):
        return 2 ** (width(target) - 1) if "64" in source + target else 0
    return int(clamp(integral(a, mode), target))


def define_conversions():
    add = functools.partial(define, CONVERSION)
    for target, source in itertools.permutations(["s8", "u16", "s32", "u32", "s64", "u64"], 2):
        add(f"cvt.{target}.{source}", f"{target} {source}", lambda a: a)
        if width(target) <= width(source):
            add(f"cvt.sat.{target}.{source}", f"{target} {source}", lambda a, t=target: clamp(a, t))
    narrowings = [("f32", "f64"), ("f16", "f64"), ("f16", "f32"), ("f16", "s32"), ("f16", "u64")]
    narrowings += [("f32", "s32"), ("f32", "u64"), ("f32", "s64"), ("f64", "s64"), ("f64", "u64")]
    for mode in MODES:
        for target, source in narrowings + [("bf16", "f32")] * (mode in ("rn", "rz")):
            add(
                f"cvt.{mode}.{target}.{source}",
                f"{target} {source}",
                lambda a, t=target, m=mode: rounded(a or float(a), t, m),
            )
        for source in ("f16", "f32", "f64"):
            add(
                f"cvt.{mode}i.{source}.{source}",
                f"{source} {source}",
                lambda a, m=mode: integral(a, m),
            )
            for target in ("s8", "s32", "u32", "s64", "u64") if mode == "rz" else ("s32",):
                add(
                    f"cvt.{mode}i.{target}.{source}",
                    f"{target} {source}",
                    functools.partial(to_integer, source=source, target=target, mode=mode),
                )
    for target, source in [("f32", "f16"), ("f32", "bf16"), ("f64", "f16"), ("f64", "f32")]:
        add(f"cvt.{target}.{source}", f"{target} {source}", lambda a: a)
    add("cvt.sat.f32.f32", "f32 f32", saturate)
    add("cvt.ftz.f64.f32", "f64 f32", lambda a: flushed(a, "f32"))
    add("cvt.rn.ftz.f32.f64", "f32 f64", lambda a: flushed(rounded(a, "f32"), "f32"))
    add("cvt.rna.tf32.f32", "f32 f32", lambda a: rounded(a, "f32", "rna", fraction_bits=10))
    add("cvt.rn.relu.f16.f32", "f16 f32", lambda a: relu(rounded(a, "f16")))
    add("cvt.rn.satfinite.bf16.f32", "bf16 f32", lambda a: rounded(a, "bf16", finite=True))
    add(
        "cvt.pack.sat.s16.s32",
        "u32 s32 s32",
        lambda a, b: clamp(a, "s16") << 16 | clamp(b, "s16") % 2**16,
    )
    add(
        "cvt.pack.sat.u8.s32.b32",
        "u32 s32 s32 u32",
        lambda a, b, c: c << 16 | clamp(a, "u8") << 8 | clamp(b, "u8"),
    )
    for t in ("f16", "bf16"):
        add(f"cvt.rn.{t}x2.f32", f"{t}x2 f32 f32", lambda a, b, t=t: [rounded(b, t), rounded(a, t)])
    for t in ("e4m3", "e5m2"):
        narrow = functools.partial(rounded, kind=t, finite=True)
        define(
            FP8,
            f"cvt.rn.satfinite.{t}x2.f32",
            f"{t}x2 f32 f32",
            lambda a, b, f=narrow: [f(b), f(a)],
        )
        define(FP8, f"cvt.rn.satfinite.{t}x2.f16x2", f"{t}x2 f16x2", narrow)
        define(FP8, f"cvt.rn.f16x2.{t}x2", f"f16x2 {t}x2", lambda a: a)


for kind in ("s16", "u16", "s32", "u32", "s64", "u64"):
    define_integers(kind)
for kind in ("f32", "f64", "f16", "f16x2", "bf16", "bf16x2"):
    define_floats(kind)
define_words()
define_approximations()
define_conversions()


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
