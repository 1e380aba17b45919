"""Checks and times one group of GPU rows: python -m benchmarks.gpu.rows GROUP RESULT.json."""

import json
import statistics
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from optest.bench.measure import Job, measure
from optest.bench.timing import time_each
from optest_kernels import models
from optest_kernels.core import registry
from optest_kernels.core.cases import Workload
from optest_kernels.core.kernel import Variant

from . import workloads
from .__main__ import FORMAT_VERSION

_COPY_SHARE = 0.8  # the targets, as docs/contributing/backends.md states them
_NEAR_TORCH = 1.1
_LOGIT_AGREEMENT = 0.02  # of the norm: both sides round every activation to float16

Record = dict[str, Any]


def operator_rows(
    work: Iterable[tuple[str, Workload]], place: str, library: str
) -> Iterator[Record]:
    for name, workload in work:
        for dtype in workload.dtypes:
            job = Job(registry.op(name), workload, (Variant(place, library, dtype),))
            rows = measure(job)
            if not rows or rows[0].ratio is None:
                raise RuntimeError(f"{job.label}: {job.variants[0]} or torch gave no right result")
            yield {
                "row": f"{job.label} {job.variants[0]}",
                "seconds": rows[0].seconds,
                "over_torch": rows[0].ratio,
                "copy_share": rows[0].copy_seconds / rows[0].seconds,
            }


def bandwidth() -> Iterator[Record]:
    for row in operator_rows(workloads.bandwidth(), "cuda", "plain"):
        yield row | {"met": row["copy_share"] >= _COPY_SHARE and row["over_torch"] <= 1}


def conv2d() -> Iterator[Record]:
    ratios = []
    for row in operator_rows(workloads.conv2d(), "cuda", "cudnn"):
        ratios.append(row["over_torch"])
        yield row
    mean = statistics.geometric_mean(ratios)
    yield {"row": "conv2d, geometric mean", "over_torch": mean, "met": mean <= _NEAR_TORCH}


def resnet50(batch: int = 64) -> Iterator[Record]:
    """Seeded weights, since nothing may be downloadable; time does not depend on their values."""
    import cupy
    import timm
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(0)
    theirs = timm.create_model("resnet50", zero_init_last=False).cuda()
    images = torch.randn(batch, 3, 224, 224, device="cuda")
    torch.optim.swa_utils.update_bn([images], theirs)  # so that activations stay in range
    with tempfile.TemporaryDirectory() as folder:
        save_file(theirs.state_dict(), path := Path(folder, "resnet50.safetensors"))
        ours = models.load(path, dtype="float16", place="cuda")
    theirs = theirs.eval().half().requires_grad_(False).to(memory_format=torch.channels_last)
    images = images.half()
    planes, pixels = cupy.from_dlpack(images), images.to(memory_format=torch.channels_last)

    ours(planes)  # the next call captures the graph, which is what gets checked and timed
    found, expected = torch.from_dlpack(ours(planes)).float(), theirs(pixels).float()
    if not (error := float((found - expected).norm() / expected.norm())) <= _LOGIT_AGREEMENT:
        raise RuntimeError(f"ResNet-50's logits differ from torch's by {error:.3g} of their norm")
    calls = {"ours": lambda: ours(planes), "torch": lambda: theirs(pixels)}
    seconds = time_each(calls, torch.cuda.synchronize)
    ratio = seconds["ours"] / seconds["torch"]
    label = f"ResNet-50 float16, batch {batch}"
    yield {
        "row": label,
        "seconds": seconds["ours"],
        "over_torch": ratio,
        "met": ratio <= _NEAR_TORCH,
    }


def main(group: str, result: str) -> int:
    """1 if a row misses its target."""
    rows = []
    for row in {"bandwidth": bandwidth, "conv2d": conv2d, "resnet50": resnet50}[group]():
        print(json.dumps(row))
        rows.append(row)
        Path(result).write_text(json.dumps({"version": FORMAT_VERSION, "rows": rows}, indent=2))
    return int(not all(row.get("met", True) for row in rows))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
