"""What a size's search starts from. It can be worked out while the size before it is at the GPU."""

from functools import partial
from typing import NamedTuple

from tiletune.model.problems.problem import Problem
from tiletune.results.prediction.prediction import similar_sizes
from tiletune.search.job.budgets.budget import trial_limit
from tiletune.search.job.running_job import RunningJob
from tiletune.search.job.screener import Screener
from tiletune.search.strategies.candidates import Candidates
from tiletune.search.strategies.warm_starts import Starts, starts_of


class SizeStart(NamedTuple):
    candidates: Candidates
    starts: Starts


def has_opening(job: RunningJob, problem: Problem) -> bool:
    """Whether it pays to start a size early: its first binaries are then known."""
    family = job.resolved.spaces[problem][0].family
    return job.resolved.strategy == "guided" and family.learned_us([], problem) is not None


def start_size(job: RunningJob, screener: Screener, problem: Problem, is_due: bool) -> SizeStart:
    """It also sets the workers to compile the opening."""
    candidates, scope = screener.candidates(problem), job.scope(problem)
    if not is_due or job.resolved.strategy != "guided" or not candidates.left:
        return SizeStart(candidates, Starts())
    known = job.read(partial(similar_sizes, scope=scope))
    trials = trial_limit(job.resolved, candidates.space.family, 0)
    starts = starts_of(candidates, problem, scope.arch, known, trials)
    # With a time limit on few cores, most would still be compiling when the search has to end.
    for config in starts.opening.configs[: job.cpus.size + 1] if scope.gpu else ():
        job.compile(config, scope)
    return SizeStart(candidates, starts)
