"""Runs the GPU tests, compute-sanitizer and the GPU benchmarks, and records card and commit.

It works from an uninstalled checkout, and imports pure-Python wheels straight from wheels/.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FORMAT_VERSION = 1
_NOT_FOUND = 127  # as a shell reports it

# CuPy's pool hands out parts of larger blocks, inside which an overrun would go unseen.
_PYTEST_WITHOUT_POOL = (
    "import sys, cupy, pytest; cupy.cuda.set_allocator(None); sys.exit(pytest.main(sys.argv[1:]))"
)


def steps(out: Path, workers: int) -> dict[str, list[str]]:
    pytest = [sys.executable, "-m", "pytest", "-q", f"-n={workers}", "-m", "cuda"]
    required = [f"--optest-require={name}" for name in ("cuda", "cudnn", "cublas")]
    commands = {"tests": [*pytest, *required, f"--optest-report={out / 'tests.json'}"]}
    for tool in ("memcheck", "racecheck", "synccheck", "initcheck"):
        # The other tools are too slow for the conformance suite's probes and long sums.
        shipped = ["tests/ops/test_conformance.py"] if tool == "memcheck" else []
        commands[tool] = [
            *("compute-sanitizer", f"--tool={tool}", "--error-exitcode=1"),
            *("--target-processes=all", "--report-api-errors=no"),
            *(sys.executable, "-c", _PYTEST_WITHOUT_POOL, "-q", "-m", "cuda and plain"),
            *("--optest-require=cuda", "tests/cuda/test_launch_paths.py", *shipped),
        ]
    for rows in ("bandwidth", "conv2d", "resnet50"):
        result = str(out / f"{rows}.json")
        commands[rows] = [sys.executable, "-m", "benchmarks.gpu.rows", rows, result]
    return commands


def run_step(command: list[str], log: Path) -> dict[str, object]:
    paths = [ROOT, ROOT / "kernels", *sorted(ROOT.glob("wheels/*.whl"))]
    search = os.pathsep.join([*map(str, paths), *filter(None, [os.environ.get("PYTHONPATH")])])
    environment = os.environ | {"PYTHONPATH": search, "PYTHONUNBUFFERED": "1"}
    start = time.monotonic()
    with log.open("w") as file:
        try:
            status = subprocess.call(command, cwd=ROOT, env=environment, stdout=file, stderr=file)
        except FileNotFoundError as error:
            print(error, file=file)
            status = _NOT_FOUND
    seconds = round(time.monotonic() - start)
    return {"command": shlex.join(command), "status": status, "seconds": seconds}


def _answer(*command: str) -> str | None:
    try:
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return done.stdout.strip()


def main(argv: list[str] | None = None) -> int:
    names = list(steps(Path(), 0))
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names, help="steps to run")
    parser.add_argument("--out", type=Path, default=ROOT / ".optest" / "gpu", help="results folder")
    parser.add_argument("--commit", help="what to record, for a copy that has no git history")
    parser.add_argument("--workers", type=int, default=8, help="test processes (default: 8)")
    options = parser.parse_args(argv)

    query = "--query-gpu=name,driver_version,memory.total"
    if not (cards := _answer("nvidia-smi", query, "--format=csv,noheader")):
        parser.error("nvidia-smi finds no GPU, so nothing was run")
    if not (commit := options.commit or _answer("git", "describe", "--always", "--dirty")):
        parser.error("this copy has no git history; name its commit with --commit")

    out = options.out.resolve()
    out.mkdir(parents=True, exist_ok=True)
    results: dict[str, dict[str, object]] = {}
    record = {"version": FORMAT_VERSION, "cards": cards.splitlines(), "commit": commit}
    for name in options.only:
        log = out / f"{name}.log"
        results[name] = run_step(steps(out, options.workers)[name], log)
        # Written after every step, so that a run that is cut off keeps what it finished.
        (out / "run.json").write_text(json.dumps(record | {"steps": results}, indent=2))
        print(f"{name}: {'FAILED' if results[name]['status'] else 'ok'}, see {log}", flush=True)
    return int(any(result["status"] for result in results.values()))


if __name__ == "__main__":
    sys.exit(main())
