"""Exports each size's winner, builds it with nvcc, and times it beside the kernel that was tuned.

Usage: python -m benchmarks.exported_kernels DATABASE MxNxK...
"""

import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import tiletune
from benchmarks import candidates
from benchmarks.scratch import alone_on
from tests.support.exported import ExportedLauncher, build_cutlass_library, build_library
from tiletune.cuda.compiling.binary_cache import BinaryCache
from tiletune.cuda.discovery import find_gpus
from tiletune.evaluator.bench.cupy_bench import CupyBench
from tiletune.model.problems.problem import Problem


def build_both(db: str, shape: str, folder: Path) -> dict[str, tuple[Path, str]]:
    folder.mkdir()
    for name in ("winner.cu", "winner.hpp"):
        tiletune.export_kernel(folder / name, shape=shape, db=db)
    return {
        "exported": (build_library(folder / "own.so", [folder / "winner.cu"]), "tiletune_winner"),
        "CUTLASS": (build_cutlass_library(folder / "winner.hpp"), "run_cutlass"),
    }


def main(db: str, *shapes: str) -> None:
    gpu = find_gpus([0])[0]
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as threads:
        built = list(threads.map(lambda s: build_both(db, s, Path(folder, s)), shapes))
        with alone_on(gpu):
            bench = CupyBench(gpu, BinaryCache.from_environment())
            for shape, libraries in zip(shapes, built, strict=True):
                problem, winner = Problem.parse(shape), tiletune.best(shape, db=db)
                bench.prepare(problem, candidates.FRESH_SEED)
                runnable = candidates.build(winner.family, winner.config, gpu.arch, problem)
                replays = {"tuned": candidates.ours(bench, runnable)}
                for name, (library, entry) in libraries.items():
                    launcher = ExportedLauncher(bench, library, entry, "tiletune_winner")
                    assert launcher.failure() is None
                    replays[name] = bench.replay(bench.calls(launcher))
                times = {"recorded": winner.time_us} | candidates.benchmark(bench, replays)
                print(f"{shape:18}", *(f"{name} {us:.2f} µs " for name, us in times.items()))


if __name__ == "__main__":
    main(*sys.argv[1:])
