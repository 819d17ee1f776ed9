"""Checks the winners in the JSON files of the other benchmarks.

Each must be right, give the same bits on 100 runs and on green contexts of a few SMs, and be clean
under Compute Sanitizer's memcheck.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace

from benchmarks import candidates, winners
from benchmarks.problem_sets import TOKEN_RANGE_SET
from benchmarks.scratch import alone_on, printing_failure
from tiletune.cuda.compiling.binary_cache import BinaryCache
from tiletune.cuda.compiling.toolchain import find_sanitizer
from tiletune.cuda.discovery import find_gpus
from tiletune.evaluator.backends import backend_named
from tiletune.evaluator.backends.backend import Runnable
from tiletune.evaluator.bench.cupy_bench import CupyBench
from tiletune.evaluator.bench.inputs import matrix
from tiletune.evaluator.bench.launcher import BenchKernel
from tiletune.evaluator.bench.verifier import check_output, check_workspace
from tiletune.model.gpu import Gpu
from tiletune.model.kernels.chain import Chain

RUNS, GREEN_RUNS = 100, 3
GREEN_SM_COUNTS = (8, 16, 24)
UNDER_MEMCHECK = "--under-memcheck"
MEMCHECK_OPTIONS = (
    *("--tool=memcheck", "--error-exitcode=1", "--print-limit=3"),
    # cuda-bindings asks the driver for entry points that it may lack.
    "--report-api-errors=no",
)


def distinct_winners(files: Sequence[Path]) -> list[winners.Row]:
    """A kernel that serves a range of M is checked at the lowest M that was drawn for it."""
    found = {}
    for row in (row for file in files for row in winners.read(file) if "config" in row):
        problem = winners.problem_of(row)
        m = None if row.get("set") == TOKEN_RANGE_SET else problem.m
        found.setdefault((m, problem.n, problem.k, problem.operation, str(row["config"])), row)
    return list(found.values())


class Checker:
    def __init__(self, gpu: Gpu, runs: int, green_sm_counts: Sequence[int]) -> None:
        self._gpu, self._runs = gpu, runs
        self._bench = CupyBench(gpu, BinaryCache.from_environment())
        self._green_streams = {}
        if green_sm_counts:
            # Imported here, since PyTorch is slow to load under memcheck.
            from tests.runtime.test_shared_gpu_on_gpu import green_stream, wait_for

            self._green_streams = {count: green_stream(count) for count in green_sm_counts}
            self._wait_for = wait_for

    def check(self, row: winners.Row) -> None:
        """Raises if the winner fails."""
        bench, runnable = self._bench, winners.runnable_of(row, self._gpu.arch)
        # Free the last problem's arrays first.
        vars(bench).pop("workload", None)
        bench.workload = bench.new_workload(winners.problem_of(row), 1, candidates.FRESH_SEED)
        bits = self._on_whole_gpu(runnable)
        for count in self._green_streams:
            if self._on_green_context(runnable, count) != {bits}:
                raise RuntimeError(f"it gives other bits on {count} SMs")

    def _checksum(self, operands: matrix.LaunchArrays) -> int:
        (output,) = operands.outputs().values()
        return self._bench.harness.checksum(output)

    def _on_whole_gpu(self, runnable: Runnable) -> int:
        """The checksum of the output that every run gave."""
        bench, case = self._bench, self._bench.workload.random_case
        kernel = bench.load(runnable)
        other, call = kernel.bind(bench.workload.cases[0].operands), kernel.bind(case.operands)
        checksums = set()
        for _ in range(self._runs):
            case.operands.reset()
            # Other inputs just before, so that nothing left over from them can be right.
            other()
            call()
            checksums.add(self._checksum(case.operands))
        failure = check_output(bench.harness, case, runnable.launch.tile)
        if failure := failure or check_workspace(bench.harness, kernel.workspace):
            raise RuntimeError(failure.reason)
        if len(checksums) > 1:
            raise RuntimeError(f"it gives {len(checksums)} different outputs")
        return checksums.pop()

    def _on_green_context(self, runnable: Runnable, sm_count: int) -> set[int]:
        """The checksums of its outputs. The grid is still sized for the whole GPU."""
        bench, workload, stream = self._bench, self._bench.workload, self._green_streams[sm_count]
        loaded = backend_named(runnable.backend).load(
            runnable, workload.problem, self._gpu, SimpleNamespace(ptr=stream.cuda_stream)
        )
        kernel, operands = BenchKernel(loaded, bench.stream), workload.random_case.operands
        other, call = kernel.bind(workload.cases[0].operands), kernel.bind(operands)
        checksums = set()
        for _ in range(GREEN_RUNS):
            operands.reset()
            bench.stream.synchronize()
            other()
            call()
            try:
                self._wait_for(stream)
            except AssertionError:
                print(f"FAILED: {workload.problem} hangs on {sm_count} SMs", flush=True)
                # Freeing any memory would wait for that kernel.
                os._exit(1)
            checksums.add(self._checksum(operands))
        return checksums


def check_all(checker: Checker, rows: Sequence[winners.Row], what: str) -> bool:
    sound, started = 0, time.perf_counter()
    for row in rows:
        with printing_failure(f"{row['problem']} with {row['config']}"):
            checker.check(row)
            sound += 1
    seconds = time.perf_counter() - started
    print(f"{sound} of {len(rows)} winners are {what} ({seconds:.0f} s)", flush=True)
    return sound == len(rows)


def memcheck(files: Sequence[Path], rows: Sequence[winners.Row], arch: str) -> bool:
    """Only the winners' own kernels are instrumented, since the reference would be slow."""
    entries = set()
    for row in rows:
        with printing_failure(f"building {row['problem']}"):
            launch = winners.runnable_of(row, arch).launch
            kernels = launch.steps if isinstance(launch, Chain) else (launch, launch.reduction)
            entries |= {each.entry for each in kernels if each}
    print("Memcheck covers", *sorted(entries), flush=True)
    filters = [f"--kernel-name=kne={entry}" for entry in sorted(entries)]
    again = [sys.executable, "-m", __spec__.name, *files, UNDER_MEMCHECK]
    command = [find_sanitizer() or "compute-sanitizer", *MEMCHECK_OPTIONS, *filters, *again]
    return subprocess.run(command, check=False).returncode == 0


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--no-memcheck", action="store_true")
    parser.add_argument(UNDER_MEMCHECK, action="store_true", help=argparse.SUPPRESS)
    options, gpu = parser.parse_args(), find_gpus([0])[0]
    rows = distinct_winners(options.files)
    if options.under_memcheck:
        # To memcheck, a guard band is valid memory.
        matrix.MAX_GUARD_BYTES = 0
        return check_all(Checker(gpu, 1, ()), rows, "right under memcheck")
    winners.compile_all(rows, gpu.arch)
    with alone_on(gpu):
        what = f"right, with the same bits on {RUNS} runs and on {GREEN_SM_COUNTS} SMs"
        is_sound = check_all(Checker(gpu, RUNS, GREEN_SM_COUNTS), rows, what)
        return (options.no_memcheck or memcheck(options.files, rows, gpu.arch)) and is_sound


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
