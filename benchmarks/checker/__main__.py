"""Score optest's checker beside torch.testing.assert_close, a flat 1e-2 and gradcheck."""

import argparse

from . import cost, reported, reported_last, reported_later
from .judges import JUDGES
from .scores import Scores

REPORTED = {
    "reported": reported.PAIRS,
    "reported-later": reported_later.PAIRS,
    "reported-last": reported_last.PAIRS,
}
PARTS = ("corpus", "held-out", *REPORTED, "real", "mutants", "cost")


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
    parser.add_argument("--judges", nargs="+", choices=JUDGES, default=list(JUDGES))
    parser.add_argument("--vary", action="store_true", help="check the real kernels with vary=True")
    options = parser.parse_args()

    scores = Scores(options.judges, options.k)
    for seed in options.seeds:
        if "corpus" in options.parts:
            scores.add_corpus(seed)
        if "held-out" in options.parts:
            scores.add_held_out(seed)
        for part, reports in REPORTED.items():
            if part in options.parts:
                scores.add_reported(part, reports, seed)
        if {"real", "mutants"} & set(options.parts):
            scores.add_real(seed, mutate="mutants" in options.parts, vary=options.vary)
    if scores.total:
        scores.print()
    elif set(options.parts) != {"cost"}:
        parser.error(f"no kernel's name matches {options.k!r}")
    if "cost" in options.parts:
        cost.print_costs()


if __name__ == "__main__":
    main()
