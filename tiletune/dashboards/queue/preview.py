"""What a request would tune, and about how long that would take."""

import random
from collections import Counter
from dataclasses import dataclass

from tiletune.dashboards.queue.job_request import JobRequest, read_request
from tiletune.dashboards.service import Service
from tiletune.evaluator.screening import screen
from tiletune.kernels.family import Family
from tiletune.model.problems.problem import Problem
from tiletune.search.job.budgets.budget import trial_limit
from tiletune.search.job.spec.resolved_job import ResolvedJob, resolve

_SAMPLED_CONFIGS = 512


@dataclass(frozen=True)
class PlannedSize:
    problem: str
    # The calls that the workload makes, and the layers that make them.
    count: int | None
    names: list[str]


@dataclass(frozen=True)
class Preview:
    sizes: list[PlannedSize]
    # Over all sizes. None where a time limit or a cluster decides it.
    predicted_trials: int | None
    predicted_seconds: float | None
    notes: list[str]


def preview(service: Service, asked: JobRequest) -> Preview:
    with service.launching:
        spec, notes = read_request(service, asked)
        job = resolve(spec)
        trials, seconds = _predict(job)
    sizes = [PlannedSize(str(p), size.count, list(size.names)) for p, size in job.sizes.items()]
    foreseen = job.target.all_notes(has_run=False)
    return Preview(sizes, trials, seconds, [*notes, *job.notes, *foreseen])


def _predict(job: ResolvedJob) -> tuple[int | None, float | None]:
    """The trials, and the time to compile them all, which is what usually bounds a job."""
    if job.ray:
        # A cluster's GPUs and cores are unknown until the job joins it.
        return None, job.time_s
    spaces = {problem: each[0] for problem, each in job.spaces.items()}
    first_sizes = {space.family: problem for problem, space in reversed(spaces.items())}
    shares = {family: _valid_share(job, problem) for family, problem in first_sizes.items()}
    counts: Counter[Family] = Counter()
    for space in spaces.values():
        valid = round(shares[space.family] * space.size)
        counts[space.family] += min(valid, trial_limit(job, space.family, 0))
    compilers = max(1, job.cpus - len(job.target.gpus))
    core_s = sum(count * family.compile_s for family, count in counts.items())
    if job.time_s is not None and job.time_s < core_s / compilers:
        return None, job.time_s
    return counts.total(), round(core_s / compilers, 1)


def _valid_share(job: ResolvedJob, problem: Problem) -> float:
    """Of a sample of one size's space, as the rules take seconds over the whole."""
    space, arch = job.spaces[problem][0], job.target.arch
    sample = random.Random(0).sample(range(space.size), min(space.size, _SAMPLED_CONFIGS))
    passed = screen(space, sample, arch, problem.operation).passed
    passed = screen(space, passed, arch, problem.operation, problem.extents).passed
    # A sample that finds none does not show that a larger space has none.
    return max(len(passed), 0.5 if space.size > len(sample) else 0) / len(sample)
