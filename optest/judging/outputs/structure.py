"""Collects a forward kernel's results, and checks their number, shapes and dtypes.

The results are what it returns or writes to `out`, followed by the arguments that it updates.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from optest.judging.oracle import Arrays, is_wide, replaced
from optest.judging.session import Session, as_results, require_one_per_output
from optest.judging.wording import index_of
from optest.model.case import Case
from optest.model.rounding import NDArray, widen
from optest.model.trees import as_tuple, bare
from optest.model.verdict import CheckFailure
from optest.running.buffers import Buffer, bits, poison
from optest_kernels.core.dtypes import DType, is_floating


class Structure:
    def __init__(self, case: Case, expected: Arrays) -> None:
        self._quantized = case.quantized_parts  # their scheme checks their dtypes
        count, declared = len(expected) - len(case.updated), case.contract.out_dtype
        self.names = [case.output_name(k, count) for k in range(count)]
        self.names += [f"{case.input_name(position)}, as updated" for position in case.updated]
        self.checked = [k for k in range(len(expected)) if k not in case.unchecked_outputs]
        self._outputs = count
        self._floating = case.plain_floats
        # Among several outputs, indices keep their own dtype.
        self._is_index = [count > 1 and not is_wide(r) for r in expected[:count]]
        self.dtypes: list[DType | None]  # None until declared or seen
        if isinstance(declared, tuple):
            require_one_per_output(declared, count)
            self.dtypes = list(declared)
        else:
            self.dtypes = [None if is_index else declared for is_index in self._is_index]
        self.dtypes += [case.inputs[position].dtype for position in case.updated]

    def invoke(
        self, session: Session[Any], arrays: Arrays, expected: Arrays, buffers: Sequence[Buffer]
    ) -> Arrays:
        """The very arrays that the kernel produced."""
        arguments = [buffer.array for buffer in buffers]
        if session.case.takes_out:
            outputs = self._written(session, arrays, expected, buffers)
        else:
            outputs = self._returned(session.call(arrays, buffers, *arguments), expected)
        for k, position in enumerate(session.case.updated, self._outputs):
            changed = buffers[position].changed_elements()
            _require_rest_unchanged(session, arrays, position, k, expected[k], changed)
        return (*outputs, *(arguments[position] for position in session.case.updated))

    def _returned(self, returned: Any, expected: Arrays) -> Arrays:
        if not self._outputs:  # an in-place kernel may well return its argument, for chaining
            return ()
        if (count := len(as_tuple(returned))) != self._outputs:
            advice = "" if count else ". Return the result, or mark an updated input as InOut"
            raise CheckFailure(
                f"the kernel returned {count} output(s), and the reference {self._outputs}{advice}"
            )
        results = as_results(returned, self.names[:count])
        for k, result in enumerate(results):
            if k in self.checked:
                self._require(k, result, expected[k])
                self.dtypes[k] = result.dtype
        return results

    def _written(
        self, session: Session[Any], arrays: Arrays, expected: Arrays, buffers: Sequence[Buffer]
    ) -> Arrays:
        outs = []
        for k, r in enumerate(expected[: self._outputs]):
            fill = poison(self._out_dtype(k, r), session.poison)
            outs.append(Buffer(r.shape, fill, session.out_layout, session.runner.allocate))
        results = tuple(out.array for out in outs)
        session.call(arrays, buffers, *(buffer.array for buffer in buffers), out=bare(results))
        for name, out in zip(self.names, outs, strict=False):
            before, after = out.strays()
            if before or after:
                past = "past its end" if out.array.flags.c_contiguous else "in its gaps or beyond"
                raise CheckFailure(
                    f"{name}: the kernel wrote out of bounds, into the guard band: {before}"
                    f" element(s) before the start of `out` and {after} {past}"
                )
        return results

    def _require(self, k: int, result: NDArray, expected: NDArray) -> None:
        name, wanted, found = self.names[k], self.dtypes[k], result.dtype
        if result.shape != expected.shape:
            raise CheckFailure(f"{name}: the shape is {result.shape}, expected {expected.shape}")
        if wanted is not None and found != wanted:
            raise CheckFailure(f"{name}: the dtype is {found}, expected {wanted}")
        is_open = wanted is None and k not in self._quantized
        if is_open and is_floating(found) and self._floating and found not in self._floating:
            allowed = " or ".join(dict.fromkeys(map(str, self._floating)))
            raise CheckFailure(
                f"{name}: the dtype is {found}, expected {allowed}",
                [f"If that is intended, declare it with out_dtype='{found}'"],
            )

    def _out_dtype(self, k: int, expected: NDArray) -> DType:
        if (declared := self.dtypes[k]) is not None:
            return declared
        own: DType = expected.dtype
        return own if self._is_index[k] or not self._floating else self._floating[0]


def _require_rest_unchanged(
    session: Session[Any], arrays: Arrays, position: int, k: int, new: NDArray, changed: NDArray
) -> None:
    """What the reference leaves alone in an updated argument must keep its very bits.

    An update may happen to give an element the value that it had, as when it adds a zero. So an
    element counts as left alone only if the reference also leaves it alone on quite other data.
    """
    suspect = changed & (bits(new) == bits(widen(arrays[position])))
    if not suspect.any():
        return
    rng, others = np.random.default_rng(0), list(map(widen, arrays))
    for operand in session.operands:
        if operand.floating and operand.is_data:
            others[operand.position] = np.asarray(rng.uniform(0.25, 1, operand.given.shape))
    own = others[position]
    tried = [np.asarray(x) for x in ((own, -own) if is_wide(new) else (~own,))]
    answers = [(x, session.oracle.on(replaced(others, position, x))) for x in tried]
    kept = [bits(answer[k]) == bits(x) for x, answer in answers if answer is not None]
    if kept and (wrong := suspect & np.all(kept, 0)).any():
        raise CheckFailure(
            f"the kernel changed {np.count_nonzero(wrong)} element(s) of"
            f" {session.case.input_name(position)} that the reference leaves alone, the first at"
            f" index {index_of(int(wrong.argmax()), wrong.shape)}"
        )
