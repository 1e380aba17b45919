"""The conformance cases of matmul_v2 and mul."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...core.cases import Case, Maker, full, normal, values
from ...core.dtypes import BFLOAT16, FLOAT16, FLOAT32, Shape


def matmul_v2() -> Iterator[Case]:
    both = {"trans_x": True, "trans_y": True}
    yield Case("matrices", _pair((7, 17), (17, 9)))
    yield Case("trans_x", _pair((5, 3), (5, 4)), {"trans_x": True})
    yield Case("trans_y", _pair((3, 5), (4, 5)), {"trans_y": True})
    yield Case("trans_both_square", _pair((4, 4), (4, 4)), both)
    yield Case("batched", _pair((2, 3, 4, 5), (2, 3, 5, 6)))
    yield Case("both_broadcast", _pair((2, 1, 5, 4), (3, 6, 5)), both, probed=True)
    yield Case("shared_right", _pair((2, 3, 4, 5), (5, 6)))
    yield Case("shared_right_trans_x", _pair((3, 5, 4), (1, 5, 6)), {"trans_x": True})
    yield Case("shared_left", _pair((4, 5), (3, 5, 6)))
    yield Case("two_vectors", _pair((33,), (33,)), both)
    yield Case("vector_left", _pair((5,), (2, 4, 5)), both)
    yield Case("vector_right", _pair((2, 5, 4), (5,)), both)
    yield Case("outer_product", _pair((6, 1), (1, 7)))
    yield Case("tails", _pair((65, 31), (31, 129)))
    yield Case("packed", _pair((7, 17), (17, 18)), dtypes=(BFLOAT16,), probed=True)
    yield Case("empty_batch", _pair((0, 3, 4), (4, 2)))
    yield from _shared_cases()
    yield Case(
        "gradient_over_2064_matrices",
        _pair(full((1, 1), 1), full((2064, 1, 1), 1)),
        expect={"Out": 1},
        expect_grads={"X": 2064, "Y": 1},
    )


def mul() -> Iterator[Case]:
    yield Case("fully_connected", _pair((3, 2, 3, 3), (18, 5)), probed=True)
    yield Case(
        "split", _pair((2, 3, 4, 3), (2, 6, 5, 2)), {"x_num_col_dims": 2, "y_num_col_dims": 2}
    )
    yield Case("unequal_splits", _pair((2, 3, 2, 4), (4, 3, 2)), {"x_num_col_dims": 3})
    yield from _shared_cases()


def _pair(x: Shape | Maker, y: Shape | Maker) -> dict[str, Shape | Maker]:
    return {"X": x, "Y": y}


def _shared_cases() -> Iterator[Case]:
    """Products of two plain matrices, on which the operators agree."""
    yield Case("no_rows", _pair((0, 3), (3, 2)))
    yield Case("no_inner_axis", _pair((2, 0), (0, 3)), expect={"Out": 0})
    yield Case("same_sign", _pair(normal((3, 3000), mean=1), normal((3000, 2), mean=1)))
    longest = _pair(normal((2, 2**16), mean=1), normal((2**16, 2), mean=1))  # that is not split
    yield Case("longest_single_sum", longest, {}, (FLOAT32,), grad=False, large=True)
    nan, inf, ones = np.nan, np.inf, full((3, 1), 1)
    for name, inputs, answer, dtypes in [
        ("no_tf32", _pair(values([[1024.5]]), values([[1]])), 1024.5, (FLOAT32,)),
        ("no_tf32_in_blocks", _pair(full((16, 16), 1024.5), full((16, 16), 1)), 16392, (FLOAT32,)),
        ("nan_times_zero", _pair(values([[nan, 1]]), values([[0], [1]])), nan, None),
        ("zero_times_infinity", _pair(values([[0], [0]]), values([[inf, 1]])), [nan, 0], None),
        ("infinities", _pair(values([[inf, 1, 1], [inf, 1, -inf]]), ones), [[inf], [nan]], None),
        ("partial_sum_past_the_limit", _pair(values([[6e4, 6e4, -6e4]]), ones), 6e4, (FLOAT16,)),
    ]:
        yield Case(name, inputs, dtypes=dtypes, grad=False, expect={"Out": answer})
    yield from _long_sums()
    many = _pair(full((2**21 + 1, 1), 1), full((1, 1024), 2))
    yield Case("past_32_bit_indices", many, {}, (FLOAT16,), False, expect={"Out": 2}, huge=True)


def _long_sums() -> Iterator[Case]:
    # A bfloat16 sum of ones stops at 256, a float16 one at 2048 and a float32 one at 2**24.
    one = full((1, 1), 1)
    for count, dtypes in (258, None), (2064, None), (2**24 + 2**16, (FLOAT32,)):
        common: dict[str, Any] = {"dtypes": dtypes, "large": count > 2064}
        row, column = full((1, count), 1), full((count, 1), 1)
        yield Case(
            f"sum_of_{count}", _pair(row, column), grad=False, expect={"Out": count}, **common
        )
        yield Case(
            f"gradient_over_{count}_rows",
            _pair(column, one),
            expect={"Out": 1},
            expect_grads={"X": 1, "Y": count},
            **common,
        )
