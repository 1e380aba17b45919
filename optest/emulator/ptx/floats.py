"""Floating-point arithmetic, comparisons and conversions.

float32 and float64 use the host's own arithmetic. The narrow formats are widened to doubles,
worked on there, and rounded once.
"""

from collections.abc import Callable, Sequence

from .integers import saturated
from .operation import BITS, FLOATS, INTEGERS, PAIRS, Operation, Translator
from .parse import NotTranslated, type_bits

_ROUNDINGS = ("rn", "rz", "rm", "rp")
_FINISHES = ("ftz", "sat", "relu", "satfinite")
_FP8_PAIRS = ("e4m3x2", "e5m2x2")

_ARITHMETIC = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "sqrt": "__builtin_sqrt({0})",  # rounding a root twice, through a double, does no harm
    "fma": "ptx_fma_to_odd({0}, {1}, {2})",
}
_NATIVE_FMA = {"f32": "__builtin_fmaf({0}, {1}, {2})", "f64": "__builtin_fma({0}, {1}, {2})"}

# A GPU approximates these. Here they are correctly rounded, which lies within its stated errors.
_APPROXIMATED = {
    "rsqrt": "1 / __builtin_sqrt({0})",
    "sin": "__builtin_sin({0})",
    "cos": "__builtin_cos({0})",
    "lg2": "__builtin_log2({0})",
    "ex2": "__builtin_exp2({0})",
    "tanh": "__builtin_tanh({0})",
}
_HIGH_WORD = "((Register){{.u64 = ((Register){{.f64 = {0}}}).u64 >> 32 << 32}}).f64"

_ORDERED = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_UNSIGNED_ORDER = {"lo": "<", "ls": "<=", "hi": ">", "hs": ">="}
_UNORDERED = "__builtin_isunordered({0}, {1})"
_INTEGER_COMPARISONS = {
    name: f"{{0}} {symbol} {{1}}" for name, symbol in (_ORDERED | _UNSIGNED_ORDER).items()
}
_FLOAT_COMPARISONS = {
    **{name: _INTEGER_COMPARISONS[name] for name in _ORDERED},
    **{f"{name}u": f"{_UNORDERED} || {_INTEGER_COMPARISONS[name]}" for name in _ORDERED},
    "ne": "{0} < {1} || {0} > {1}",
    "num": f"!{_UNORDERED}",
    "nan": _UNORDERED,
}
_LOGIC = {"and": "&", "or": "|", "xor": "^"}
_CLASSES = {
    "finite": "__builtin_isfinite({0})",
    "infinite": "__builtin_isinf({0}) != 0",
    "number": "{0} == {0}",
    "notanumber": "{0} != {0}",
    "normal": "__builtin_isnormal({0}) || {0} == 0",  # the manual counts zeros as normal
    "subnormal": "{0} != 0 && ptx_flush({0}, {format}) == 0",
}


def scalar_of(kind: str) -> str:
    return kind.removesuffix("x2")


def decoded(bits: str, kind: str, flush: bool = False) -> list[str]:
    """The value of each element that an operand holds, lowest first."""
    scalar = scalar_of(kind)
    values = [bits]
    if scalar not in ("f32", "f64"):
        parts = [bits, f"{bits} >> {_width(kind) // 2}"] if scalar != kind else [bits]
        values = [f"ptx_decode({part}, {scalar.upper()})" for part in parts]
    if flush:
        narrow = "(f32)" * (scalar == "f32")  # so that the arithmetic stays in float32
        values = [f"{narrow}ptx_flush({value}, {scalar.upper()})" for value in values]
    return values


def encoded(values: Sequence[str], kind: str, finish: str = "0", rounding: str = "rn") -> str:
    """The opposite of `decoded`. A float32 or float64 is rounded to nearest, if at all."""
    if kind == "f32":
        return f"ptx_single({values[0]}, {finish})"
    if kind == "f64":
        return values[0] if finish == "0" else f"ptx_double({values[0]}, {finish})"
    form = f"{scalar_of(kind).upper()}, {rounding.upper()}, {finish}"
    return _packed([f"ptx_encode({value}, {form})" for value in values], kind)


def _packed(parts: Sequence[str], kind: str) -> str:
    return f"({parts[0]}) | ({parts[1]}) << {_width(kind) // 2}" if parts[1:] else parts[0]


def _width(kind: str) -> int:
    return 16 if kind in _FP8_PAIRS else type_bits(kind)


def _finish(op: Operation) -> tuple[str, bool]:
    """The flags for the result, and whether the sources' subnormals are flushed too."""
    flags = [flag.upper() for flag in _FINISHES if op.take(flag)]
    return " | ".join(flags) or "0", "FTZ" in flags


def _elementwise(formula_for: Callable[[Operation, str], str]) -> Translator:
    def translate(op: Operation) -> str:
        kind = op.need(*FLOATS)
        finish, flush = _finish(op)
        formula = formula_for(op, kind)
        sources = [decoded(bits, kind, flush) for bits in op.sources(kind)]
        values = [formula.format(*elements) for elements in zip(*sources, strict=True)]
        return op.result(kind, encoded(values, kind, finish))

    return translate


def _arithmetic(op: Operation, kind: str) -> str:
    name = {"mad": "fma", "rcp": "div"}.get(op.opcode, op.opcode)
    rounding = op.take(*_ROUNDINGS, "approx", "full")
    count = len(op.operands) - 1
    sources = ["1"] * (op.opcode == "rcp") + [f"{{{position}}}" for position in range(count)]
    if rounding in ("rz", "rm", "rp"):
        if kind not in ("f32", "f64"):
            raise NotTranslated
        operands = ", ".join([*sources, "0", "0"][:3])
        return f"ptx_directed({name.upper()}, {kind.upper()}, {rounding.upper()}, {operands})"
    if (op.opcode, rounding) == ("div", "approx"):  # a times 1 / b, which can underflow to zero
        return "__builtin_fabsf({1}) > 0x1p126f ? {0} * __builtin_copysignf(0, {1}) : {0} / {1}"
    if (op.opcode, rounding, kind) == ("rcp", "approx", "f64"):  # reads and writes the high word
        return _HIGH_WORD.replace("{0}", f"1 / {_HIGH_WORD}")
    formula = _NATIVE_FMA[kind] if name == "fma" and kind in _NATIVE_FMA else _ARITHMETIC[name]
    return formula.format(*sources)


def _approximated(op: Operation, kind: str) -> str:
    op.need("approx")
    return _APPROXIMATED[op.opcode]


def _extreme(op: Operation, kind: str) -> str:
    if len(op.operands) != 3:
        raise NotTranslated
    return f"ptx_extreme({op.opcode.upper()}, {bool(op.take('NaN')):d}, {{0}}, {{1}})"


def _copy_sign(op: Operation) -> str:
    bits = type_bits(op.need("f32", "f64"))
    sign, magnitude = op.sources(f"b{bits}")
    top = f"{1 << bits - 1:#x}ull"
    return op.result(f"b{bits}", f"({sign} & {top}) | ({magnitude} & ~{top})")


def _classify(op: Operation) -> str:
    kind, formula = op.need("f32", "f64"), _CLASSES[op.need(*_CLASSES)]
    return op.result("pred", formula.format(*op.sources(kind), format=kind.upper()))


def _comparisons(op: Operation, kind: str) -> list[str]:
    """A test for each element of the two sources."""
    sources = [[op.read(operand, kind)] for operand in op.operands[1:3]]
    formulas = _FLOAT_COMPARISONS if kind in FLOATS else _INTEGER_COMPARISONS
    if kind in FLOATS:
        flush = bool(op.take("ftz"))
        sources = [decoded(bits, kind, flush) for (bits,) in sources]
    formula = formulas[op.need(*formulas)]
    return [f"({formula.format(a, b)})" for a, b in zip(*sources, strict=True)]


def _combined(op: Operation, tests: Sequence[str]) -> list[str]:
    if logic := op.take(*_LOGIC):
        return [f"({test} {_LOGIC[logic]} {op.read(op.operands[3], 'pred')})" for test in tests]
    return list(tests)


def _set_predicates(op: Operation) -> str:
    """`p|q` takes the two tests of a pair, or else a test and its opposite."""
    tests = _comparisons(op, op.need(*FLOATS, *INTEGERS, *BITS))
    first, second = _combined(op, [*tests, f"!{tests[0]}"][:2])
    p, _, q = op.operands[0].partition("|")
    if not q:
        return op.write(p, "pred", first)
    return f"{{ u8 q = {second}; {op.write(p, 'pred', first)} {op.write(q, 'pred', 'q')} }}"


def _set(op: Operation) -> str:
    target, kind = op.need(*FLOATS, *INTEGERS), op.need(*FLOATS, *INTEGERS, *BITS)
    tests = _combined(op, _comparisons(op, kind))
    if target in FLOATS:
        return op.result(target, encoded(tests, target))
    ones = "0xffffu" if kind in PAIRS else "-1"
    return op.result(target, _packed([f"{test} * {ones}" for test in tests], target))


def _select(op: Operation) -> str:
    kind = op.need(*FLOATS, *INTEGERS, *BITS)
    a, b = (op.read(operand, kind) for operand in op.operands[1:3])
    if op.opcode == "selp":
        test = op.read(op.operands[3], "pred")
    elif op.take("s32"):
        test = f"{op.read(op.operands[3], 's32')} >= 0"
    else:
        bits = op.read(op.operands[3], op.need("f32"))
        test = f"{decoded(bits, 'f32', bool(op.take('ftz')))[0]} >= 0"
    return op.result(kind, f"{test} ? {a} : {b}")


def _convert(op: Operation) -> str:
    if op.take("pack"):
        return _pack_integers(op)
    kinds = (*FLOATS, *INTEGERS, *_FP8_PAIRS, "tf32")
    target, source = op.need(*kinds), op.need(*kinds)
    integral = op.take(*(f"{rounding}i" for rounding in _ROUNDINGS))[:2]
    rounding = op.take(*_ROUNDINGS, "rna") or "rn"
    flush = op.take("ftz")  # which concerns float32 alone
    finish, _ = _finish(op)
    # Of two sources, the first goes to the upper half.
    operands = op.sources("b16" if source in _FP8_PAIRS else source)[::-1]
    if source in INTEGERS and target in INTEGERS:
        return op.result(target, saturated(operands[0], target) if finish == "SAT" else operands[0])
    if source in INTEGERS:
        step = rounding.upper() if target == "f64" else "TO_ODD"
        exact = type_bits(source) < 64
        values = [f"(f64){operands[0]}" if exact else f"ptx_from_integer({operands[0]}, {step})"]
    else:
        flushes = bool(flush) and source == "f32"
        values = [value for bits in operands for value in decoded(bits, source, flushes)]
    if integral:
        values = [f"ptx_integral({value}, {integral.upper()})" for value in values]
    if target in INTEGERS:
        form = f"{source.upper()}, {type_bits(target)}, {target.startswith('s'):d}"
        return op.result(target, f"ptx_to_integer({values[0]}, {form})")
    if target == "f32" and flush:
        finish += " | FTZ"
    if target == "f32" and rounding != "rn":
        return op.result("b32", f"ptx_encode({values[0]}, F32, {rounding.upper()}, {finish})")
    holder = "b16" if target in _FP8_PAIRS else target
    return op.result(holder, encoded(values, target, finish, rounding))


def _pack_integers(op: Operation) -> str:
    """Two saturated integers in the low bits, and above them whatever fits of a third operand."""
    narrow = op.need("u16", "s16", "u8", "s8", "u4", "s4", "u2", "s2")
    op.need("sat"), op.need("s32"), op.take("b32")
    bits = type_bits(narrow)
    high, low, *rest = op.sources("s32")
    high, low = (f"({saturated(each, narrow)} & {(1 << bits) - 1})" for each in (high, low))
    above = [f"{each} << {2 * bits}" for each in rest]
    return op.result("b32", " | ".join([low, f"{high} << {bits}", *above]))


# For an instruction with a floating type. The opcodes that integers share are found by that.
TRANSLATORS: dict[str, Translator] = {
    **dict.fromkeys([*_ARITHMETIC, "mad", "rcp"], _elementwise(_arithmetic)),
    **dict.fromkeys(_APPROXIMATED, _elementwise(_approximated)),
    **dict.fromkeys(["min", "max"], _elementwise(_extreme)),
    "abs": _elementwise(lambda op, kind: "__builtin_fabs({0})"),
    "neg": _elementwise(lambda op, kind: "-{0}"),
    "copysign": _copy_sign,
    "testp": _classify,
}

# For any type.
MIXED_TRANSLATORS: dict[str, Translator] = {
    "setp": _set_predicates,
    "set": _set,
    "selp": _select,
    "slct": _select,
    "cvt": _convert,
}
