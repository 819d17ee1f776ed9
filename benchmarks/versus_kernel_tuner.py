"""Tunes one plain CUDA kernel exhaustively with tiletune and with Kernel Tuner, at four sizes.

It needs `pip install kernel_tuner`. Each tool is a whole process with empty caches, and verifies
every config. Kernel Tuner has its CuPy back end and its default options, so it compiles in one
process, and again for each size. Then both winners are timed in turn under tiletune's harness.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import geometric_mean

from benchmarks import candidates
from benchmarks.scratch import alone_on, new_database, run_command
from tiletune.cuda.compiling.binary_cache import BinaryCache
from tiletune.cuda.discovery import find_gpus
from tiletune.evaluator.backends import compile_kernel
from tiletune.evaluator.backends.backend import Runnable
from tiletune.evaluator.bench.cupy_bench import CupyBench
from tiletune.kernels.user import starter
from tiletune.kernels.user.family import UserFamily
from tiletune.kernels.user.loading import load_family
from tiletune.model.gpu import Gpu
from tiletune.model.problems.problem import parse_shape

KERNEL_FILE = Path(__file__).with_name("plain_gemm.py")
SOURCE = Path(starter.__file__).with_name("gemm.cu")
SHAPES = ("1024x1024x1024", "2048x2048x512", "512x4096x1024", "1000x1500x700")

# For each size, the winner's knobs; then the configs timed in all, and the seconds that it took.
Tuned = tuple[list[dict[str, int]], int, float]


def empty_caches(folder: Path) -> None:
    for name in ("TILETUNE_CACHE", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH"):
        os.environ[name] = str(folder / name)


def with_tiletune(db: Path) -> Tuned:
    empty_caches(db.with_name("ours"))
    shapes = [word for shape in SHAPES for word in ("--shape", shape)]
    options = ("--strategy", "exhaustive", "--devices", 0, "--db", db, "--json")
    output, seconds = run_command("tune", "--kernel", KERNEL_FILE, *shapes, *options)
    report = json.loads(output)
    return [each["best"]["config"] for each in report["results"]], report["counts"]["ok"], seconds


def with_kernel_tuner(family: UserFamily, gpu: Gpu, folder: Path) -> Tuned:
    empty_caches(folder / "theirs")
    request, answer = folder / "request.json", folder / "answer.json"
    knobs, sizes = {knob.name: knob.values for knob in family.knobs}, list(map(parse_shape, SHAPES))
    request.write_text(json.dumps({"source": SOURCE.read_text(), "knobs": knobs, "sizes": sizes}))
    command = [sys.executable, "-m", "benchmarks.kernel_tuner_job", request, answer]
    started = time.perf_counter()
    subprocess.run(command, check=True, env=os.environ | {"CUDA_VISIBLE_DEVICES": gpu.uuid})
    seconds = time.perf_counter() - started
    answers = json.loads(answer.read_text())
    return [each["best"] for each in answers], sum(each["timed"] for each in answers), seconds


def time_winners(
    bench: CupyBench, family: UserFamily, arch: str, shape: str, winners: tuple
) -> list[float]:
    problem, replays = family.problem(shape), {}
    bench.prepare(problem, candidates.FRESH_SEED)
    for place, knobs in enumerate(winners):
        config = family.config(**knobs)
        kernel = family.kernel(config, arch, problem.operation)
        binary = compile_kernel(kernel, arch, BinaryCache.from_environment())
        launch = family.launch(config, arch, problem)
        runnable = Runnable(config.id, binary.cubin, launch, binary.symbol, backend=binary.backend)
        replays[str(place)] = candidates.ours(bench, runnable)
    return list(candidates.benchmark(bench, replays).values())


def main() -> None:
    gpu, family = find_gpus([0])[0], load_family(KERNEL_FILE)
    with new_database() as db:
        ours, our_count, our_seconds = with_tiletune(db)
        print(f"{gpu.name}, {len(os.sched_getaffinity(0))} cores")
        print(f"tiletune: {our_count:,} timings in {our_seconds:.1f} s", flush=True)
        with alone_on(gpu):
            theirs, their_count, their_seconds = with_kernel_tuner(family, gpu, db.parent)
            print(f"Kernel Tuner: {their_count:,} timings in {their_seconds:.1f} s")
            assert our_count == their_count, "the two did not time the same configs"
            print(f"tiletune finished {their_seconds / our_seconds:.1f} times as soon", flush=True)
            bench = CupyBench(gpu, BinaryCache.from_environment(), family.computation.contract)
            ratios = []
            for shape, *winners in zip(SHAPES, ours, theirs, strict=True):
                our_us, their_us = time_winners(bench, family, gpu.arch, shape, tuple(winners))
                print(
                    f"{shape}: {our_us:.1f} µs {winners[0]}; theirs {their_us:.1f} µs {winners[1]}"
                )
                ratios.append(their_us / our_us)
    print(f"Its winners are {geometric_mean(ratios):.3f} times as fast, as a geometric mean")


if __name__ == "__main__":
    main()
