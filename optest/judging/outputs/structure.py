"""The number, shapes and dtypes of a kernel's outputs, and the buffers that it gets as `out`."""

from typing import Any

from optest.judging.oracle import Arrays, as_tuple, is_wide
from optest.judging.session import as_results, require_one_per_output
from optest.model.case import Case
from optest.model.rounding import NDArray
from optest.model.verdict import CheckFailure
from optest.running.buffers import Buffer, poison
from optest_kernels.core.dtypes import DType, is_floating


class Structure:
    def __init__(self, case: Case, expected: Arrays) -> None:
        count, declared = len(expected), case.contract.out_dtype
        self.names = [case.output_name(k, count) for k in range(count)]
        self.checked = [k for k in range(count) if k not in case.unchecked_outputs]
        self._floating = [x.dtype for x in case.inputs if is_floating(x.dtype)]
        # Among several outputs, indices keep their own dtype.
        self._is_index = [count > 1 and not is_wide(r) for r in expected]
        self.dtypes: list[DType | None]  # None until declared or seen
        if isinstance(declared, tuple):
            require_one_per_output(declared, count)
            self.dtypes = list(declared)
        else:
            self.dtypes = [None if is_index else declared for is_index in self._is_index]

    def results(self, returned: Any, expected: Arrays) -> Arrays:
        if (count := len(as_tuple(returned))) != len(self.names):
            raise CheckFailure(
                f"the kernel returned {count} output(s), and the reference {len(self.names)}"
            )
        results = as_results(returned, self.names)
        for k in self.checked:
            self._require(k, results[k], expected[k])
            self.dtypes[k] = results[k].dtype
        return results

    def outs(self, expected: Arrays, which_poison: int) -> list[Buffer]:
        dtypes = (self._out_dtype(k, r) for k, r in enumerate(expected))
        pairs = zip(expected, dtypes, strict=True)
        return [Buffer(r.shape, poison(dtype, which_poison)) for r, dtype in pairs]

    def require_within_bounds(self, outs: list[Buffer]) -> None:
        for name, out in zip(self.names, outs, strict=True):
            before, after = out.overruns()
            if before or after:
                raise CheckFailure(
                    f"{name}: the kernel wrote out of bounds, into the guard band: {before}"
                    f" element(s) before the start of `out` and {after} past its end"
                )

    def _require(self, k: int, result: NDArray, expected: NDArray) -> None:
        name, wanted, found = self.names[k], self.dtypes[k], result.dtype
        if result.shape != expected.shape:
            raise CheckFailure(f"{name}: the shape is {result.shape}, expected {expected.shape}")
        if wanted is not None and found != wanted:
            raise CheckFailure(f"{name}: the dtype is {found}, expected {wanted}")
        if wanted is None and is_floating(found) and self._floating and found not in self._floating:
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
