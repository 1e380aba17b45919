"""Barriers, and what the lanes of a warp do together."""

import zlib

from . import memory
from .operation import Operation, Translator

_BARRIER_IDS = 16


def _barrier(op: Operation) -> str:
    if op.take("warp"):
        op.need("sync")
        return f"ptx_sync_warp({op.read(op.operands[0], 'u32')}, {op.site});"
    op.take("cta")
    aligned = op.take("aligned") or op.opcode == "bar"
    action, operands, predicate = op.need("sync", "arrive", "red"), op.operands, "0"
    if action == "red":  # a barrier counts true predicates, so `and` counts the false ones
        reduction, kind = op.need("popc", "and", "or"), op.need("u32", "pred")
        predicate = "!" * (reduction == "and") + op.read(operands[-1], "pred")
        operands = operands[1:-1]
    barrier, *threads = (op.read(operand, "u32") for operand in operands)
    if threads:
        counts = f"{barrier}, {threads[0]}, {action != 'arrive':d}"
        call = f"ptx_counted_barrier({predicate}, {counts}, {op.site})"
    else:
        # All must come to the same __syncthreads. The compiler may copy one, but not its line.
        line = zlib.crc32(repr(op.lines[:1]).encode()) if aligned else 0
        call = f"ptx_barrier({predicate}, {line}u * {_BARRIER_IDS} + {barrier}, {op.site})"
    if action != "red":
        return f"{call};"
    return op.result(kind, call + {"popc": "", "and": " == 0", "or": " != 0"}[reduction])


def _mbarrier(op: Operation) -> str:
    """The forms that sm_80 has. runtime/ptx_mbarriers.h keeps the barriers."""
    action = op.need("init", "inval", "arrive", "arrive_drop", "test_wait", "pending_count")
    op.need("b64")
    if action == "pending_count":
        return op.result("u32", op.read(op.operands[1], "u64"))
    where, *rest = op.operands[action not in ("init", "inval") :]
    barrier = memory.address(op, where, memory.take_space(op))
    if action == "inval":
        return f"ptx_invalidate_mbarrier({barrier}, {op.site});"
    op.take("acquire" if action == "test_wait" else "release"), op.take("cta")  # the defaults
    if action == "test_wait":
        phase = op.read(rest[0], "u32") if op.take("parity") else f"{op.read(rest[0], 'u64')} >> 32"
        return op.result("pred", f"ptx_test_phase({barrier}, {phase}, {op.site})")
    count = op.read(rest[0], "u32") if rest else "1"
    if action == "init":
        return f"ptx_init_mbarrier({barrier}, {count}, {op.site});"
    how = f"{action == 'arrive_drop':d}, {not op.take('noComplete'):d}"
    return op.result("b64", f"ptx_arrive({barrier}, {count}, {how}, {op.site})")


def _with_predicate(op: Operation, outcome: str, value: str, predicate: str) -> str:
    """Writes `d|p`, where p may be absent. Both expressions may use `outcome`."""
    d, _, p = op.operands[0].partition("|")
    writes = f"{op.write(d, 'b32', value)} {op.write(p or '_', 'pred', predicate)}"
    return f"{{ u64 outcome = {outcome}; {writes} }}"


def _shuffle(op: Operation) -> str:
    op.need("sync")
    mode, sources = op.need("up", "down", "bfly", "idx"), op.sources(op.need("b32"))
    call = f"ptx_shuffle({mode.upper()}, {', '.join(sources)}, {op.site})"
    return _with_predicate(op, call, "outcome", "outcome >> 32")


def _vote(op: Operation) -> str:
    op.need("sync")
    mode, kind = op.need("ballot", "any", "all", "uni"), op.need("pred", "b32")
    predicate, mask = op.read(op.operands[1], "pred"), op.read(op.operands[2], "u32")
    ayes, noes = (f"ptx_ballot({sense}{predicate}, {mask}, {op.site})" for sense in ("", "!"))
    if mode == "uni":
        return f"{{ u8 none = !{ayes}, all = !{noes}; {op.result(kind, 'none || all')} }}"
    return op.result(kind, {"ballot": ayes, "any": f"{ayes} != 0", "all": f"!{noes}"}[mode])


def _match(op: Operation) -> str:
    op.need("sync")
    value, mask = op.read(op.operands[1], op.need("b32", "b64")), op.read(op.operands[2], "u32")
    equal = f"ptx_match({value}, {mask}, {op.site})"
    if op.need("any", "all") == "any":
        return op.result("b32", equal)
    if_all = f"{equal} == everyone ? everyone : 0"
    writes = _with_predicate(op, if_all, "outcome", "outcome != 0")
    return f"{{ u32 everyone = ptx_ballot(1, {mask}, {op.site}); {writes} }}"


def _reduce(op: Operation) -> str:
    op.need("sync")
    name, kind = op.need("add", "min", "max", "and", "or", "xor"), op.need("s32", "u32", "b32")
    reduction = "SUM" if name == "add" else name.upper()
    return op.result(kind, f"ptx_reduce({reduction}, {', '.join(op.sources(kind))}, {op.site})")


def _sleep(op: Operation) -> str:
    op.need("u32")
    return "ptx_yield();"


TRANSLATORS: dict[str, Translator] = {
    **dict.fromkeys(["bar", "barrier"], _barrier),
    "mbarrier": _mbarrier,
    "shfl": _shuffle,
    "vote": _vote,
    "match": _match,
    "redux": _reduce,
    "activemask": lambda op: op.result(op.need("b32"), f"ptx_active_mask({op.site})"),
    "nanosleep": _sleep,
}
