"""What a job tells its caller, while it runs and when it ends."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import geometric_mean

from tiletune.model.kernels.config import KnobValue
from tiletune.results.dispatch_table import LayerReport
from tiletune.results.ranking import Result


@dataclass(frozen=True)
class Progress:
    """Where a running job is. `on_progress` is given one several times a second.

    Attributes:
        shape: The size that is being worked on.
        stage: starting, validating, searching, confirming (the final), racing (the sizes within
            a range of tokens, or a refresh) or diagnosing.
        counts: The whole job's outcomes so far, by status.
        fraction: How much of the whole job is done, from 0 to 1.
        seconds_left: Predicted from the pace so far.
        best_us: The best time at this size.
        best_tflops: The same as a rate.
        notice: A sentence on what the job waits for, or on how long it will take.
    """

    shape: str
    stage: str
    counts: Mapping[str, int]
    fraction: float
    seconds_left: float | None
    best_us: float | None
    best_tflops: float | None
    notice: str | None


@dataclass(frozen=True)
class Baseline:
    """The present config of your own kernel, and how the winner compares with it.

    Attributes:
        config_id: Its id.
        config: Its knobs' values.
        status: None if it has not been run.
        reason: Why it failed, if it did.
        time_us: Its time, if it worked.
        speedup: Its time over the winner's, where one final timed them both.
    """

    config_id: str
    config: Mapping[str, KnobValue]
    status: str | None = None
    reason: str | None = None
    time_us: float | None = None
    speedup: float | None = None


@dataclass(frozen=True, kw_only=True)
class ShapeReport:
    """What a job did for one size, on one model of GPU.

    Attributes:
        problem: The size, types and epilogue, in words.
        shape: The size, as "MxNxK".
        gpu: The GPU model's name. None without a GPU.
        count: How often the workload that it came from calls it, if it came from one.
        names: The workload's names for those calls.
        family: The kernel family that was searched.
        configs: The size of the job's space.
        valid: How many of those passed the rules.
        tried: How many of the valid ones have an outcome.
        compiled: Without a GPU, how many of the tried ones compiled.
        best: The best within that space by the job's objective, whichever job measured it.
        baseline: For your own kernel, its present config.
        macros: For your own kernel, the winner as C++.
    """

    problem: str
    shape: str
    gpu: str | None
    count: int | None = None
    names: list[str] = field(default_factory=list)
    family: str
    configs: int
    valid: int
    tried: int
    compiled: int | None = None
    best: Result | None
    baseline: Baseline | None = None
    macros: str | None = None


@dataclass(frozen=True)
class Total:
    """A sum over a workload's calls, or else one call of each size, on one model of GPU.

    Attributes:
        gpu: The GPU model's name.
        sizes: How many sizes were timed beside cuBLAS. The others are left out.
        time_us: All the calls' time with the winners.
        cublas_us: Their time with cuBLAS.
        vs_cublas: `cublas_us` over `time_us`.
        geometric_mean: That of each size's own ratio.
    """

    gpu: str
    sizes: int
    time_us: float
    cublas_us: float
    vs_cublas: float
    geometric_mean: float


@dataclass(frozen=True)
class JobReport:
    """What `tune`, `resume` and `refresh` return.

    Attributes:
        job: The job's number.
        state: done, interrupted or cancelled.
        counts: The outcomes that this job added, by status.
        arch: What it compiled for.
        gpu: The GPU model's name, or several joined by "; ". None without a GPU.
        seed: The one that was given, or drawn.
        seconds: How long it ran, with the time before it was resumed.
        results: One for each size and GPU model.
        totals: One for each GPU model.
        ranges: One for each layer that was given a range of tokens.
        notes: Sentences for the user.
    """

    job: int
    state: str
    counts: Mapping[str, int]
    arch: str
    gpu: str | None
    seed: int
    seconds: float
    results: list[ShapeReport]
    totals: list[Total]
    ranges: list[LayerReport]
    notes: list[str]


def totals_of(results: Sequence[ShapeReport]) -> list[Total]:
    timed: dict[str, list[tuple[int, float, float]]] = {}
    for result in results:
        if result.gpu and (best := result.best) and best.cublas_us:
            row = result.count or 1, best.time_us, best.cublas_us
            timed.setdefault(result.gpu, []).append(row)
    totals = []
    for gpu, rows in timed.items():
        ours = sum(count * time_us for count, time_us, _ in rows)
        cublas = sum(count * cublas_us for count, _, cublas_us in rows)
        mean = geometric_mean(cublas_us / time_us for _, time_us, cublas_us in rows)
        totals.append(Total(gpu, len(rows), ours, cublas, cublas / ours, mean))
    return totals
