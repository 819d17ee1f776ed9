"""Tunes real CuTe kernels: the two examples, and CUTLASS's own GEMM tutorials.

Usage: python -m benchmarks.cute_examples [failures] [hopper] [tutorials]

The tutorials are those of the nvidia-cutlass wheel. They need nvcc, as the Hopper example does.
"""

import difflib
import os
import sys
from pathlib import Path

import tiletune
from benchmarks.scratch import new_database
from tiletune.cuda.compiling.toolchain import cute_folders
from tiletune.evaluator.workers.local_ray import local_ray
from tiletune.search.job.progress.report import JobReport

EXAMPLES = Path(__file__).parents[1] / "examples"
SHAPE = "2048x2048x2048"
FAULTING = {"MMA_OP": "SM80_16x8x8_F32F16F16F32_TN", "STAGES": 3}

TUTORIALS = ("sgemm_sm80.cu", "hopper/wgmma_tma_sm90.cu")
LAUNCHER = (
    'extern "C" void launch(cute::half_t const* a, cute::half_t const* b, cute::half_t* d, int m, '
    "int n, int k) { gemm_tn(m, n, k, cute::half_t(1.f), a, k, b, k, cute::half_t(0.f), d, m); }\n"
)


def tune(title: str, kernel: Path | tiletune.Kernel, db: Path, validate: bool = True) -> JobReport:
    report = tiletune.tune(SHAPE, kernel=kernel, strategy="exhaustive", validate=validate, db=db)
    counts = {status: count for status, count in report.counts.items() if count}
    print(f"{title} on {report.gpu}, {report.seconds:.0f} s: {counts}", flush=True)
    if (result := report.results[0]).best:
        best, speedup = result.best, result.baseline.speedup
        print(f"  {best.config_id}: {best.time_us:.1f} ± {best.spread_us:.1f} µs", end=", ")
        print(f"{best.vs_cublas:.2f} of cuBLAS, {speedup or 0:.2f} of the baseline")
    elif report.gpu:
        print(f"  {result.baseline.status}: {result.baseline.reason}")
    return report


def failures() -> None:
    kernel = EXAMPLES / "cute_gemm.py"
    with new_database() as db:
        if tune("Without the rules", kernel, db, validate=False).gpu:
            diagnosis = tiletune.diagnose(knobs=FAULTING, kernel=kernel, db=db).diagnosis
            print(f"  diagnosis: blames {diagnosis['guilty']}, clears {diagnosis['cleared']}")
    with new_database() as db:
        tune("With the rules", kernel, db)


def hopper() -> None:
    with new_database() as db:
        tune("The Hopper example", EXAMPLES / "hopper_gemm.py", db)


def with_macros(tutorial: str) -> str:
    edited = tutorial.replace("bN = Int<128>", "bN = Int<TILE_N>")
    return edited.replace("bP = Int<3>", "bP = Int<STAGES>") + LAUNCHER


def tutorials() -> None:
    for name in TUTORIALS:
        original = (cute_folders()[0].parent / "examples/cute/tutorial" / name).read_text()
        edited = with_macros(original)
        changes = difflib.ndiff(original.splitlines(), edited.splitlines())
        changed = sum(line.startswith("+") for line in changes)
        with new_database() as db:
            source = db.with_name("tutorial.cu")
            source.write_text(edited)
            kernel = tiletune.Kernel(
                source=source,
                entry="launch",
                computes=tiletune.Gemm("f16", accumulator="f16", d_major="m"),
                arguments=["a", "b", "d", "m", "n", "k"],
                knobs={"TILE_N": [128, 256], "STAGES": [3, 4]},
            )
            tune(f"{name}, with {changed} changed lines,", kernel, db)


PARTS = {"failures": failures, "hopper": hopper, "tutorials": tutorials}

if __name__ == "__main__":
    with local_ray(len(os.sched_getaffinity(0))):
        for part in sys.argv[1:] or PARTS:
            PARTS[part]()
