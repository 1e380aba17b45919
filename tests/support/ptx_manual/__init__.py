"""The PTX manual's definition of each scalar instruction, in Python's integers and fractions.

A table maps an instruction's text to its result type, its source types and its definition.
"""

import re

ANY = None  # where the manual leaves a result open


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
