"""Verifies and times some compiled configs at one size, and then holds a final among them."""

from collections.abc import Collection, Mapping
from concurrent.futures import Future
from typing import NamedTuple

from tiletune.db.records import Scope
from tiletune.evaluator.compiler import Binary
from tiletune.evaluator.workers.gpu_process import Extras, Outcome
from tiletune.evaluator.workers.gpu_worker import GpuWorker, UnfitSizeError
from tiletune.model.kernels.config import Config
from tiletune.model.outcomes.outcome import Failure, Final
from tiletune.search.job.running_job import RunningJob


class Benchmark(NamedTuple):
    scope: Scope
    binaries: Mapping[Config, Binary]
    future: Future[tuple[list[Outcome], Final | str]]


def start_benchmark(
    job: RunningJob,
    scope: Scope,
    binaries: Mapping[Config, Binary],
    finalists: Collection[Config],
    with_energy: bool = False,
) -> Benchmark:
    """`finalists` are in the final however slow they are. The others must pass its first round."""
    assert scope.problem
    runnables = [job.runnable(c, scope, binary, c in finalists) for c, binary in binaries.items()]
    # The sizes between those that a range searches serve only dispatch, which needs no extras.
    is_listed = scope.problem in job.resolved.sizes
    extras = Extras(is_listed, with_energy or (is_listed and job.wants_energy))
    future = job.gpus.submit(GpuWorker.benchmark, scope.problem, runnables, extras)
    return Benchmark(scope, binaries, future)


def record_benchmark(job: RunningJob, benchmark: Benchmark) -> None:
    """Waits for the benchmark to end, and stores its outcomes."""
    scope, binaries, future = benchmark
    try:
        outcomes, final = job.result(future)
    except UnfitSizeError as error:
        job.notes.append(f"Skipped: {error}.")
        return
    with job.writer.batch():
        for (config, binary), outcome in zip(binaries.items(), outcomes, strict=True):
            job.record(scope, config, outcome, binary)
            if isinstance(outcome, Failure):
                job.notes.append(
                    f"Config {config.id} ended as {outcome.status} at {scope.problem}, "
                    "so it serves no M of that layer."
                )
    if isinstance(final, Final):
        job.record_final(scope, final, {config: each.version for config, each in binaries.items()})
    else:
        note = f"The benchmark at {scope.problem} failed, so that size was not timed: {final}."
        job.notes.append(note)
