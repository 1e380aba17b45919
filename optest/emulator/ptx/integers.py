"""Integer arithmetic, logic and bit fields. The C is compiled so that signed integers wrap."""

from .operation import BITS, INTEGERS, SIGNED, Operation, Translator
from .parse import type_bits

_TYPES = (*INTEGERS, *BITS)

# In a formula, {0} to {3} are the sources, {bits} the type's width, and {signed} 0 or 1.
_FORMULAS = {
    "abs": "{0} < 0 ? -{0} : {0}",
    "neg": "-{0}",
    "min": "{0} < {1} ? {0} : {1}",
    "max": "{0} > {1} ? {0} : {1}",
    "sad": "({0} < {1} ? {1} - {0} : {0} - {1}) + {2}",
    # The least integer over -1 would trap on x86.
    "div": "!{1} ? ptx_divide_by_zero({site}) : {signed} && {1} == -1 ? -{0} : {0} / {1}",
    "rem": "!{1} ? ptx_divide_by_zero({site}) : {signed} && {1} == -1 ? 0 : {0} % {1}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "not": "~{0}",
    "cnot": "!{0}",
    "lop3": "ptx_lookup({0}, {1}, {2}, {3})",
    "brev": "ptx_reverse({0}, {bits})",
    "bfe": "ptx_extract({0}, {1}, {2}, {bits}, {signed})",
    "bfi": "ptx_insert({0}, {1}, {2}, {3}, {bits})",
    "fns": "ptx_find_nth({0}, {1}, {2})",
}

# prmt's modes: the selectors of the general form, for each value of the last operand's low bits.
_PERMUTATIONS = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


def saturated(value: str, kind: str) -> str:
    """An integer clamped to the range of `kind`."""
    return f"ptx_saturate({value}, {type_bits(kind)}, {kind.startswith('s'):d})"


def _formula(op: Operation) -> str:
    kind = op.need(*_TYPES, "pred")
    formula = _FORMULAS["cnot" if (op.opcode, kind) == ("not", "pred") else op.opcode]
    facts = {"bits": type_bits(kind), "signed": int(kind in SIGNED), "site": op.site}
    return op.result(kind, formula.format(*op.sources(kind), **facts))


def _sum(op: Operation, kind: str, a: str, b: str) -> str:
    """a + b or a - b, with the carry that `addc` reads and `.cc` writes, or with saturation."""
    sign = "-" if op.opcode.startswith("sub") else "+"
    if op.take("sat"):
        return op.result(kind, saturated(f"(s64)({a}) {sign} ({b})", kind))
    carry = f" {sign} carry" if op.opcode.endswith("c") else ""
    if not op.take("cc"):
        return op.result(kind, f"({a}) {sign} ({b}){carry}")
    bits = type_bits(kind)
    total = f"u128 total = (u128)(u{bits})({a}) {sign} (u{bits})({b}){carry};"
    return f"{{ {total} carry = total >> {bits} & 1; {op.result(kind, 'total')} }}"


def _add(op: Operation) -> str:
    kind = op.need(*INTEGERS)
    a, b = op.sources(kind)
    return _sum(op, kind, a, b)


def _multiply(op: Operation) -> str:
    """mul, mad and madc, and the forms on 24 bits."""
    kind, part = op.need(*INTEGERS), op.need("lo", "hi", "wide")
    bits, letter = type_bits(kind), kind[0]
    a, b = (op.read(operand, kind) for operand in op.operands[1:3])
    high_shift = bits
    if op.opcode.endswith("24"):
        a, b, high_shift = f"({kind})({a} << 8) >> 8", f"({kind})({b} << 8) >> 8", 16
    product = f"({a}) * ({b})" if part == "lo" else f"({letter}{2 * bits})({a}) * ({b})"
    if part == "hi":
        product = f"({kind})({product} >> {high_shift})"
    if part == "wide":
        kind = f"{letter}{2 * bits}"
    if op.opcode.startswith("mul"):
        return op.result(kind, product)
    return _sum(op, kind, product, op.read(op.operands[3], kind))


def _shift(op: Operation) -> str:
    """A count of the width or more shifts everything out."""
    kind = op.need(*_TYPES)
    value, count = op.read(op.operands[1], kind), op.read(op.operands[2], "u32")
    bits, symbol = type_bits(kind), "<<" if op.opcode == "shl" else ">>"
    beyond = f"{value} >> {bits - 1}" if kind in SIGNED and op.opcode == "shr" else "0"
    return op.result(kind, f"{count} < {bits} ? {value} {symbol} {count} : {beyond}")


def _limited(op: Operation, count: str) -> str:
    """A count of bits, wrapped or clamped to a word's as the instruction says."""
    return (
        f"({count} & 31)"
        if op.need("wrap", "clamp") == "wrap"
        else f"({count} < 32 ? {count} : 32)"
    )


def _funnel_shift(op: Operation) -> str:
    low, high, count = op.sources(op.need("b32"))
    both, count = f"((u64){high} << 32 | {low})", _limited(op, count)
    left = op.need("l", "r") == "l"
    return op.result("b32", f"{both} << {count} >> 32" if left else f"{both} >> {count}")


def _extend(op: Operation) -> str:
    kind = op.need("s32", "u32")
    value, count = op.sources("u32")
    signed = int(kind in SIGNED)
    return op.result(kind, f"ptx_extract({value}, 0, {_limited(op, count)}, 32, {signed})")


def _mask(op: Operation) -> str:
    start, count = op.sources(op.need("b32"))
    if op.need("wrap", "clamp") == "wrap":
        start, count = f"{start} & 31", f"{count} & 31"
    start, count = (f"({each}) < 32 ? ({each}) : 32" for each in (start, count))
    return op.result("b32", f"ptx_insert(~0ull, 0, {start}, {count}, 32)")


def _count(op: Operation) -> str:
    kind = op.need(*_TYPES)
    (value,), bits = op.sources(kind), type_bits(kind)
    as_shift = bool(op.take("shiftamt"))
    formula = {
        "popc": f"__builtin_popcountll({value})",
        "clz": f"{bits - 1} - ptx_find_top({value}, {bits}, 0, 0)",
        "bfind": f"ptx_find_top({value}, {bits}, {kind in SIGNED:d}, {as_shift:d})",
    }[op.opcode]
    return op.result("u32", formula)


def _permute(op: Operation) -> str:
    low, high, selectors = op.sources(op.need("b32"))
    if mode := op.take(*_PERMUTATIONS):
        table = sum(each << 16 * row for row, each in enumerate(_PERMUTATIONS[mode]))
        selectors = f"{table:#x}ull >> 16 * ({selectors} & 3)"
    return op.result("b32", f"ptx_permute({low}, {high}, {selectors})")


def _dot(op: Operation) -> str:
    """dp4a multiplies four bytes by four; dp2a, two halves by the low or the high two bytes."""
    a_sign, b_sign = op.need("s32", "u32")[0], op.need("s32", "u32")[0]
    a, b, c = op.sources("u32")
    count = 4 if op.opcode == "dp4a" else 2
    first = 2 if count == 2 and op.need("lo", "hi") == "hi" else 0
    width = 32 // count
    products = [
        f"({a_sign}{width})({a} >> {width * i}) * ({b_sign}8)({b} >> {8 * (first + i)})"
        for i in range(count)
    ]
    return op.result("u32", " + ".join([c, *products]))


TRANSLATORS: dict[str, Translator] = {
    **dict.fromkeys(_FORMULAS, _formula),
    **dict.fromkeys(["add", "sub", "addc", "subc"], _add),
    **dict.fromkeys(["mul", "mad", "madc", "mul24", "mad24"], _multiply),
    **dict.fromkeys(["shl", "shr"], _shift),
    **dict.fromkeys(["popc", "clz", "bfind"], _count),
    **dict.fromkeys(["dp4a", "dp2a"], _dot),
    "shf": _funnel_shift,
    "szext": _extend,
    "bmsk": _mask,
    "prmt": _permute,
}
