"""Checks the winners of versus_cublas: the same bits on 100 runs, and clean under memcheck.

Usage: python -m benchmarks.winner_checks versus_cublas.json
"""

import json
import subprocess
import sys
from pathlib import Path

from benchmarks import contestants
from benchmarks.scratch import alone_on
from tiletune.cuda.binary_cache import BinaryCache
from tiletune.cuda.discovery import find_gpus
from tiletune.evaluator.bench.cupy_bench import CupyBench
from tiletune.evaluator.bench.inputs import matrix
from tiletune.evaluator.bench.verifier import check_output, check_workspace
from tiletune.model.problem import Problem

RUNS = 100
UNDER_MEMCHECK = "--under-memcheck"
MEMCHECK = (
    *("compute-sanitizer", "--tool=memcheck", "--error-exitcode=1", "--kernel-name=kne=gemm"),
    # cuda-bindings asks the driver for entry points that it may lack.
    "--report-api-errors=no",
)


def run_winners(results: Path, runs: int) -> bool:
    gpu = find_gpus([0])[0]
    bench = CupyBench(gpu, BinaryCache.from_environment())
    rows = json.loads(results.read_text())["rows"]
    sound = 0
    for row in rows:
        problem = Problem.parse(row["shape"], **row["variant"])
        bench.workload = bench.new_workload(problem, l2_bytes=1, seed=contestants.FRESH_SEED)
        runnable = contestants.build(row["family"], row["config"], gpu.arch, problem)
        case = bench.workload.random_case
        kernel = bench.load(runnable)
        other, call = kernel.bind(bench.workload.cases[0].operands), kernel.bind(case.operands)
        checksums = set()
        for _ in range(runs):
            case.operands.d.poison()
            # Other inputs just before, so that nothing left over from them can be right.
            other()
            call()
            checksums.add(bench.harness.checksum(case.operands.d))
        failure = check_output(bench.harness, case, runnable.launch.tile)
        failure = failure or check_workspace(bench.harness, kernel.workspace)
        if failure or len(checksums) > 1:
            print(f"{problem}: {len(checksums)} different outputs; {failure}")
        else:
            sound += 1
    print(f"{sound} of {len(rows)} winners are right, with the same bits on {runs} runs")
    return sound == len(rows)


def main(results: str, mode: str = "") -> bool:
    if mode == UNDER_MEMCHECK:
        # To memcheck, a guard band is valid memory.
        matrix.MAX_GUARD_BYTES = 0
        return run_winners(Path(results), runs=1)
    again = [sys.executable, "-m", "benchmarks.winner_checks", results, UNDER_MEMCHECK]
    with alone_on(find_gpus([0])[0]):
        repeatable = run_winners(Path(results), RUNS)
        return subprocess.run([*MEMCHECK, *again], check=False).returncode == 0 and repeatable


if __name__ == "__main__":
    sys.exit(0 if main(*sys.argv[1:]) else 1)
