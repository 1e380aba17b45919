"""Moves, loads, stores, atomics, fences and asynchronous copies."""

from . import floats
from .operation import BITS, FLOATS, INTEGERS, Operation, Translator, c_type, elements, split_offset
from .parse import NotTranslated, type_bits

_TYPES = (*BITS, *INTEGERS, *FLOATS)
_SPACES = ("global", "shared", "shared::cta", "local", "const", "param", "param::entry")
_WINDOWS = {"shared": "SHARED_WINDOW", "local": "LOCAL_WINDOW"}
_SCOPES = ("cta", "gpu", "sys")
_ORDERINGS = ("relaxed", "acquire", "release", "acq_rel")
_CACHE_OPERATORS = ("ca", "cg", "cs", "lu", "cv", "wb", "wt", "nc")  # they change only the speed

# What an atomic leaves in memory, from what was there and its operands.
_ATOMIC_RESULTS = {
    "add": "old + {0}",
    "min": "old < {0} ? old : {0}",
    "max": "old > {0} ? old : {0}",
    "and": "old & {0}",
    "or": "old | {0}",
    "xor": "old ^ {0}",
    "inc": "old >= {0} ? 0 : old + 1",
    "dec": "old == 0 || old > {0} ? {0} : old - 1",
    "exch": "{0}",
    "cas": "old == {0} ? {1} : old",
}


def take_space(op: Operation) -> str:
    """The state space that an instruction names; "" is the generic one."""
    return op.take(*_SPACES).partition("::")[0]


def address(op: Operation, operand: str, space: str) -> str:
    """`[base+offset]` in a state space, as a generic address."""
    base, offset = split_offset(operand.strip("[]"))
    space = space or op.names.space(base, op.scope) or ""
    if space in _WINDOWS:
        return f"{_WINDOWS[space]} + (u32)({op.read(base, 'u32')} + {offset})"
    return f"{op.read(base, 'u64')} + {offset}"


def use(kind: str, space: str) -> str:
    """The `use` of ptx_access, for an access of `kind` to a state space."""
    return f"{kind} | GLOBAL_ONLY" if space == "global" else kind


def _take_cache_hints(op: Operation) -> None:
    if "L2::cache_hint" in op.modifiers:
        op.operands = op.operands[:-1]
    op.modifiers = [
        modifier
        for modifier in op.modifiers
        if modifier not in _CACHE_OPERATORS and not modifier.startswith(("L1::", "L2::"))
    ]


def _take_ordering(op: Operation) -> tuple[str, str]:
    """The memory ordering, and the fence that must come first if it is a release."""
    ordering, scope = op.take(*_ORDERINGS), op.take(*_SCOPES)
    releases = ordering in ("release", "acq_rel")
    return ordering, f"ptx_fence({scope != 'cta':d}); " if releases else ""


def _transfer(op: Operation) -> str:
    """ld and st. A vector is one access, aligned to its whole size."""
    _take_cache_hints(op)
    kind, space = op.need(*_TYPES), take_space(op)
    ordering, fence = _take_ordering(op)
    op.take("v2", "v4"), op.take("weak")
    stores = op.opcode == "st"
    where, values = op.operands if stores else op.operands[::-1]
    registers, member = elements(values), c_type(kind)
    access = "WRITE" if stores else "READ"
    if op.take("volatile"):
        access += " | VOLATILE"
    pointer = f"(void*)({address(op, where, space)})"
    if space != "param":
        size, how = len(registers) * type_bits(kind) // 8, "EXCHANGE" if ordering else access
        pointer = f"ptx_access({address(op, where, space)}, {size}, {use(how, space)}, {op.site})"
    moves = [
        f"p[{i}] = {op.read(each, kind)};" if stores else op.write(each, kind, f"p[{i}]")
        for i, each in enumerate(registers)
    ]
    return f"{{ {fence}{member}* p = {pointer}; {' '.join(moves)} }}"


def _atomic(op: Operation) -> str:
    """atom, and red, which returns nothing."""
    _take_cache_hints(op)
    kind, space, name = op.need(*_TYPES), take_space(op), op.need(*_ATOMIC_RESULTS)
    _, fence = _take_ordering(op)
    op.take("noftz")
    target, where, *operands = ["_"] * (op.opcode == "red") + op.operands
    sources = [op.read(operand, kind) for operand in operands]
    if kind not in FLOATS:
        result = _ATOMIC_RESULTS[name].format(*sources)
    elif name != "add":
        raise NotTranslated
    else:
        result = _float_sum(sources[0], kind, flush=False)
        if kind == "f32":  # global memory's adder flushes subnormals, and shared memory's does not
            flushed = _float_sum(sources[0], kind, flush=True)
            result = f"IN_WINDOW(p, SHARED_WINDOW) ? {result} : {flushed}"
    how = use("EXCHANGE" if name in ("exch", "cas") else "ATOMIC", space)
    pointer = f"ptx_access({address(op, where, space)}, {type_bits(kind) // 8}, {how}, {op.site})"
    update = f"{c_type(kind)} *p = {pointer}, old = *p; *p = {result};"
    return f"{{ {fence}{update} {op.write(target, kind, 'old')} }}"


def _float_sum(addend: str, kind: str, *, flush: bool) -> str:
    pairs = zip(
        floats.decoded("old", kind, flush), floats.decoded(addend, kind, flush), strict=True
    )
    return floats.encoded([f"{a} + {b}" for a, b in pairs], kind, "FTZ" if flush else "0")


def _move(op: Operation) -> str:
    """mov, which also packs a vector into a register and unpacks one."""
    kind = op.need(*_TYPES, "pred")
    targets, sources = map(elements, op.operands)
    width = type_bits(kind) // max(len(targets), len(sources))
    if len(targets) > 1:
        parts = [op.write(each, f"b{width}", f"v >> {i * width}") for i, each in enumerate(targets)]
        return f"{{ u64 v = {op.read(sources[0], kind)}; {' '.join(parts)} }}"
    if len(sources) > 1:
        parts = [
            f"(u64){op.read(each, f'b{width}')} << {i * width}" for i, each in enumerate(sources)
        ]
        return op.write(targets[0], kind, " | ".join(parts))
    return op.write(targets[0], kind, op.read(sources[0], kind))


def _convert_address(op: Operation) -> str:
    to_space, space = op.take("to"), take_space(op)
    (source,) = op.sources(op.need("u64"))
    if window := _WINDOWS.get(space):
        source = f"{source} - {window}" if to_space else f"{window} + (u32){source}"
    return op.result("u64", source)


def _is_in_space(op: Operation) -> str:
    (source,), space = op.sources("u64"), take_space(op)
    tests = {name: f"IN_WINDOW({source}, {window})" for name, window in _WINDOWS.items()}
    if space == "global":
        return op.result("pred", f"!({' || '.join(tests.values())})")
    if space not in tests:
        raise NotTranslated
    return op.result("pred", tests[space])


def _fence(op: Operation) -> str:
    op.take("sc", "acq_rel")
    return f"ptx_fence({op.need(*_SCOPES, 'gl') != 'cta':d});"


def _copy(op: Operation) -> str:
    op.need("async")
    if op.take("commit_group"):
        return "ptx_commit_copies();"
    if op.take("wait_group"):
        return f"ptx_wait_for_copies({op.read(op.operands[0], 'u32')});"
    if op.take("wait_all"):
        return "ptx_commit_copies(); ptx_wait_for_copies(0);"
    if op.take("mbarrier"):
        op.need("arrive"), op.need("b64")
        barrier = address(op, op.operands[0], take_space(op))
        return f"ptx_arrive_after_copies({barrier}, {bool(op.take('noinc')):d}, {op.site});"
    op.need("ca", "cg"), op.need("shared", "shared::cta"), op.need("global")
    _take_cache_hints(op)
    target, source, size, *rest = op.operands
    size = source_size = op.read(size, "u32")
    if rest:  # the bytes to read, or a predicate that says to read none
        source_size = op.read(rest[0], "u32")
        if (found := op.scope.find_register(rest[0])) and found[1] == "pred":
            source_size = f"{op.read(rest[0], 'pred')} ? 0 : {size}"
    places = f"{address(op, target, 'shared')}, {address(op, source, 'global')}"
    return f"ptx_copy_async({places}, {size}, {source_size}, {op.site});"


def _hint(op: Operation) -> str:
    """Advice to the caches. A policy's bits are only ever handed back as such advice."""
    op.modifiers.clear()
    return op.result("b64", "0") if op.opcode == "createpolicy" else ";"


TRANSLATORS: dict[str, Translator] = {
    **dict.fromkeys(["ld", "ldu", "st"], _transfer),
    **dict.fromkeys(["atom", "red"], _atomic),
    **dict.fromkeys(["membar", "fence"], _fence),
    **dict.fromkeys(["prefetch", "prefetchu", "applypriority", "createpolicy"], _hint),
    "mov": _move,
    "cvta": _convert_address,
    "isspacep": _is_in_space,
    "cp": _copy,
}
