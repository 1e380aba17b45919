"""Integer arithmetic, logic and bit fields."""

import functools
import itertools
import math
import operator
from fractions import Fraction

from . import ANY, clamp, define, signed, width

INTEGER = {}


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


for kind in ("s16", "u16", "s32", "u32", "s64", "u64"):
    define_integers(kind)
define_words()
