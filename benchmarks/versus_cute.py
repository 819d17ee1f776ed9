"""Tunes the sm80 family, and times the winner beside a CuTe kernel of the same shape.

Usage: python -m benchmarks.versus_cute REFERENCE_GEMM.cu CUTLASS_INCLUDE_FOLDER

The reference is an unpredicated cp.async GEMM `gemm(A, B, float* C, M, N, K)` that takes its types
from "case.h". It gets the winner's tile, AtomLayout, stages and output type, with 128-bit copies,
ldmatrix x4 and a conflict-free swizzle. It needs nvcc.
"""

import subprocess
import sys
from functools import partial
from pathlib import Path

import cupy
import numpy as np

import tiletune
from benchmarks import candidates
from benchmarks.scratch import alone_on, new_database
from tiletune.cli.formatting import format_config
from tiletune.cuda.compiling.binary_cache import BinaryCache
from tiletune.cuda.discovery import find_gpus
from tiletune.evaluator.bench.cupy_bench import CupyBench
from tiletune.evaluator.bench.timer import TimedGraph
from tiletune.evaluator.bench.verifier import check_output
from tiletune.kernels import FAMILIES
from tiletune.kernels.sm80.plan import Sm80Plan
from tiletune.model.problems.problem import Problem

SIDE = 4096
TRIALS = 96


def case_header(plan: Sm80Plan) -> str:
    (m, n, k), (warps_m, warps_n) = plan.tile, plan.warps
    along_k = k // 8
    return f"""
using ELEMENT = bfloat16_t;
using TILE_M = Int<{m}>; using TILE_N = Int<{n}>; using TILE_K = Int<{k}>;
constexpr int STAGES = {plan.stages}, THREADS = {plan.threads}, COPY_BITS = 128;
using SWIZZLE = Swizzle<{along_k.bit_length() - 1}, 3, 3>;
using SMEM_ATOM = Layout<Shape<_8, TILE_K>, Stride<TILE_K, _1>>;
using COPY_THREADS = Layout<Shape<Int<THREADS / {along_k}>, _{along_k}>, Stride<_{along_k}, _1>>;
using COPY_VALUES = Layout<Shape<_1, _8>>;
using MMA_ATOM = SM80_16x8x16_F32BF16BF16F32_TN;
using ATOM_LAYOUT = Shape<_{warps_m}, _{warps_n}, _1>;
using MMA_TILE = Tile<Int<{16 * warps_m}>, Int<{16 * warps_n}>, _16>;
using SMEM_COPY_ATOM = SM75_U32x4_LDSM_N;
"""


def build_reference(
    reference: Path, include: Path, plan: Sm80Plan, arch: str, folder: Path
) -> Path:
    source = reference.read_text().replace("float* C", "ELEMENT* C")
    (folder / "reference.cu").write_text(source.replace("= acc(i)", "= ELEMENT(acc(i))"))
    (folder / "case.h").write_text(case_header(plan))
    options = ["-cubin", "-std=c++17", "-O3", "--expt-relaxed-constexpr", f"-arch=sm_{arch[2:]}"]
    subprocess.run(
        ["nvcc", *options, "-I", include.absolute(), "reference.cu"], cwd=folder, check=True
    )
    return folder / "reference.cubin"


def reference_replay(bench: CupyBench, cubin: Path, plan: Sm80Plan) -> TimedGraph:
    m, n, k = plan.tile
    kernel = cupy.RawModule(path=str(cubin)).get_function("gemm")
    kernel.max_dynamic_shared_size_bytes = shared_bytes = (m + n) * k * plan.stages * 2
    calls = [
        partial(
            kernel,
            (SIDE // m, SIDE // n),
            (plan.threads,),
            (*(np.uint64(matrix.address) for matrix in operands[:3]), *[np.int32(SIDE)] * 3),
            shared_mem=shared_bytes,
            stream=bench.stream,
        )
        for operands in bench.workload.rotation
    ]
    case = bench.workload.random_case
    case.operands.d.poison()
    calls[0]()
    assert check_output(bench.harness, case, (m, n)) is None
    return bench.replay(calls)


def main(reference: str, include: str) -> None:
    gpu = find_gpus([0])[0]
    with new_database() as db:
        report = tiletune.tune([SIDE] * 3, family="sm80", trials=TRIALS, seed=0, devices=[0], db=db)
        winner = report.results[0].best
        print(f"{gpu.name}, {report.counts}\n{format_config(winner.config)}")
        plan = Sm80Plan.of(FAMILIES["sm80"].config(**winner.config))
        cubin = build_reference(Path(reference), Path(include), plan, gpu.arch, db.parent)
        with alone_on(gpu):
            bench = CupyBench(gpu, BinaryCache.from_environment())
            problem = Problem(SIDE, SIDE, SIDE)
            bench.prepare(problem, candidates.FRESH_SEED)
            runnable = candidates.build("sm80", winner.config, gpu.arch, problem)
            replays = {"ours": candidates.ours(bench, runnable)}
            replays["theirs"] = reference_replay(bench, cubin, plan)
            ours, theirs = candidates.benchmark(bench, replays).values()
    print(f"tiletune {ours:.1f} µs, CuTe {theirs:.1f} µs: {theirs / ours:.3f} times as fast")


if __name__ == "__main__":
    main(*sys.argv[1:])
