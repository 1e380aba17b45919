"""Score optest's checker beside torch.testing.assert_close, a flat 1e-2 and gradcheck."""

import argparse
import math

from optest_kernels.core.dtypes import FLOAT16, FLOAT32

from . import cost
from .judges import JUDGES
from .scores import Scores

PARTS = ("corpus", "real", "mutants", "cost")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.checker", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument(
        "-k",
        default="",
        metavar="REGEX",
        help="only names that match: direction/kind/fault, or library/operation/dtype/direction",
    )
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--alone", action="store_true", help="leave out the other checkers")
    options = parser.parse_args()

    scores = Scores(["optest"] if options.alone else list(JUDGES), options.k)
    for seed in options.seeds:
        if "corpus" in options.parts:
            scores.add_corpus(seed)
        if {"real", "mutants"} & set(options.parts):
            scores.add_real(seed, mutate="mutants" in options.parts)
    if scores.total:
        scores.print()
    elif set(options.parts) != {"cost"}:
        parser.error(f"no kernel's name matches {options.k!r}")
    if "cost" in options.parts:
        print_costs()


def print_costs() -> None:
    for shape in cost.SHAPES:
        for dtype in (FLOAT32, FLOAT16):
            spent, size = cost.measure(shape, dtype), math.prod(shape)
            print(
                f"check_grad, layer norm, {size:,} {dtype}: {spent.reference_calls} reference and"
                f" {spent.backward_calls} backward calls, {spent.seconds:.2f} s,"
                f" {spent.peak_bytes / size:.0f} bytes per element"
            )


if __name__ == "__main__":
    main()
