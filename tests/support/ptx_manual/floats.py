"""Floating-point arithmetic, comparisons and conversions."""

import functools
import itertools
import math
import operator
from fractions import Fraction

import numpy as np

from . import ANY, clamp, define, width
from .rounding import exact, flushed, rounded

MODES = ("rn", "rz", "rm", "rp")
FLOAT, CONVERSION, FP8 = {}, {}, {}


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


for kind in ("f32", "f64", "f16", "f16x2", "bf16", "bf16x2"):
    define_floats(kind)
define_approximations()
define_conversions()
