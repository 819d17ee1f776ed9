"""Records times on this GPU, as T4 files for `tiletune replay` and for fitting the cost model.

Usage: python -m benchmarks.record_sweeps FOLDER [--shape MxNxK]... [--whole]

With --whole, a record holds every valid config. Otherwise it holds the first seed configs and a
random sample of the others, in which those that the cost model rates higher are likelier. Sizes
draw alike, so that they share binaries. After Ctrl-C, the same command goes on where it stopped.
"""

import argparse
import csv
import random
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import islice
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import tiletune
from benchmarks.records import SUFFIX
from tiletune.evaluator.bulk_screening import screen_space
from tiletune.evaluator.compiler import Binary
from tiletune.evaluator.workers.gpu_worker import GpuWorker
from tiletune.kernels import FAMILIES
from tiletune.kernels.space import Space
from tiletune.model.kernels.config import Config
from tiletune.model.problems.problem import Problem
from tiletune.search.job.driver import run_job
from tiletune.search.job.running_job import RunningJob
from tiletune.search.job.spec.job_spec import JobSpec, Size
from tiletune.search.job.spec.resolved_job import resolve
from tiletune.search.strategies.candidates import Candidates
from tiletune.search.strategies.features import estimates_us

# Beside the suite. Most are quick to time, and they lie on both sides of each change of space.
VARIED = (
    # Decoding.
    "1x4096x4096 8x28672x4096 32x8192x8192 48x5120x2048 64x2048x7168 64x14336x4096 "
    "4x1536x1536 16x2048x11008 24x7168x2048 32x1024x4096 "
    # Short prefills.
    "128x6144x4096 192x12288x1536 256x4096x4096 320x11008x4096 384x3072x1024 768x768x3072 "
    "96x4096x8192 160x4096x14336 256x2048x8192 448x6144x2048 600x4096x4096 128x16384x2048 "
    # Small and deep.
    "128x128x8192 256x256x256 512x512x512 512x512x16384 1024x256x8192 1280x1280x5120 "
    "384x768x12288 1024x1024x16384 512x2048x11008 2048x512x6144 "
    # Tall, or shallow.
    "4096x64x4096 16384x128x1024 32768x256x256 4096x4096x128 8192x8192x512 12544x768x768 "
    # Many tiles, and ragged.
    "1024x4096x4096 1536x1536x1536 2048x6144x2048 2560x2560x2560 1000x1000x1000 1500x3000x2040 "
    "768x3072x8192 1100x7168x2048 3072x2048x5632 2048x2048x16384"
)
FAMILY, ARCH = FAMILIES["sm90"], "sm90"
SEED_CONFIGS, DRAWN_SOURCES, VARIED_SEEDS = 48, 96, 32
# The spread of the noise that is put on the logarithm of each estimate.
NOISE = 0.08


def sample(shape: str) -> list[Config]:
    problem = Problem.parse(shape)
    space = Space.of(FAMILY, {}, problem)
    general, bulk = screen_space(space, ARCH, problem.operation, True)
    sized = bulk.screen(general.passed, problem.extents, True)
    candidates = Candidates(space, sized.passed, general.warned + sized.warned)
    seeds = (FAMILY.config(**knobs) for knobs in FAMILY.seed_configs(problem, space.values))
    chosen = list(islice(filter(candidates.__contains__, seeds), SEED_CONFIGS))

    _, firsts = np.unique(candidates.sources, return_index=True)
    costs = np.log(estimates_us(candidates, problem, ARCH)) + candidates.warned
    noisy = {}
    for position in firsts[np.argsort(costs[firsts])[: 16 * DRAWN_SOURCES]]:
        knobs = candidates.knobs(position)
        name = str([value for knob, value in knobs.items() if knob not in FAMILY.launch_knobs])
        noisy[FAMILY.config(**knobs)] = costs[position] + random.Random(name).gauss(0, NOISE)
    draws = random.Random(shape)
    for config in chosen[:VARIED_SEEDS] + sorted(noisy, key=noisy.__getitem__)[:DRAWN_SOURCES]:
        launch = {knob: draws.choice(space.values[knob]) for knob in FAMILY.launch_knobs}
        chosen.append(FAMILY.config(**{**config.knobs, **launch}))
    return [config for config in dict.fromkeys(chosen) if config in candidates]


def time_samples(samples: dict[str, list[Config]], job: RunningJob) -> None:
    scopes = {problem.shape: job.scope(problem) for problem in job.resolved.sizes}
    compiles = {
        shape: [job.compile(config, scopes[shape]) for config in configs]
        for shape, configs in samples.items()
    }
    for shape, configs in samples.items():
        scope, runs = scopes[shape], {}
        with job.writer.batch():
            for config, compiling in zip(configs, compiles.pop(shape), strict=True):
                job.record(scope, config, built := job.result(compiling))
                if isinstance(built, Binary):
                    trial = job.runnable(config, scope, built), None
                    run = job.gpus.submit_to_batch(GpuWorker.evaluate_some, scope.problem, trial)
                    runs[config] = run, built
            for config, (run, built) in runs.items():
                job.record(scope, config, job.result(run), built)
        print(f"{shape}: {len(runs)} configs", flush=True)


def all_shapes() -> list[str]:
    with Path(__file__).with_name("suite.csv").open(newline="") as file:
        return VARIED.split() + ["{m}x{n}x{k}".format(**row) for row in csv.DictReader(file)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="One for each GPU.")
    parser.add_argument("--shape", action="append", type=lambda text: Problem.parse(text).shape)
    parser.add_argument("--whole", action="store_true")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    db, shapes = options.folder / "sweeps.db", options.shape or all_shapes()
    if options.whole:
        report = tiletune.tune(*shapes, strategy="exhaustive", devices=[0], db=db)
    else:
        timed = {each.shape for each in tiletune.leaderboard(db=db)} if db.exists() else set()
        due = [shape for shape in shapes if shape not in timed]
        with ProcessPoolExecutor(mp_context=get_context("spawn")) as processes:
            samples = dict(zip(due, processes.map(sample, due), strict=True))
        spec = JobSpec([Size(shape, {}) for shape in shapes], devices=[0])
        report = run_job(resolve(spec), db, None, partial(time_samples, samples))
    print(f"{report.gpu}: {report.counts} in {report.seconds:.0f} s", flush=True)
    if report.state != "done":
        sys.exit("Stopped. The same command goes on from here.")
    for shape in shapes:
        tiletune.export_results(options.folder / f"{shape}{SUFFIX}", shape=shape, db=db)


if __name__ == "__main__":
    main()
