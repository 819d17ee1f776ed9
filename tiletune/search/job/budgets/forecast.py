"""Predicts what a job will take, before it has run a trial to learn from."""

from datetime import timedelta
from math import ceil

from tiletune.cute.hardware.roofline import roofline_us
from tiletune.db.records import Scope
from tiletune.search.job.budgets.budget import OPENING_TRIALS
from tiletune.search.job.spec.resolved_job import ResolvedJob
from tiletune.search.strategies.candidates import Candidates

_LEAST_TRIAL_S = 0.006
# Three verification passes, a replay for each sample, and their checks, at half the roofline.
_ROOFLINES_PER_TRIAL = 60
# However short the time, a size costs its rules, its opening trials and a final.
_LEAST_SIZE_S = 1


def forecast(candidates: Candidates, configs: int, scope: Scope, cpus: int, gpus: int) -> str:
    compiles = ceil(configs * len(set(candidates.sources[candidates.untried])) / candidates.left)
    # A source is compiled on one core, however many others are idle.
    seconds = candidates.space.family.compile_s * ceil(compiles / max(1, cpus))
    if scope.problem and scope.gpu:
        least_us = roofline_us(scope.problem, scope.arch, scope.gpu) or 0
        trial_s = _LEAST_TRIAL_S + _ROOFLINES_PER_TRIAL * least_us / 1e6
        seconds = max(seconds, configs * trial_s / max(1, gpus))
    return (
        f"{scope.problem} has {configs:,} configs left to try. Unless their binaries are cached, "
        f"that is predicted to take about {timedelta(seconds=max(1, round(seconds)))}."
    )


def overrun(resolved: ResolvedJob, sizes_done: int) -> str | None:
    """A warning, if the job has so many sizes that it cannot keep to its time."""
    sizes = len(resolved.sizes) - sizes_done
    least_s = sizes * _LEAST_SIZE_S
    if resolved.time_s is None or sizes < 2 or least_s <= resolved.time_s:
        return None
    return (
        f"--time {resolved.time_s:g}s is too short for {sizes:,} sizes. Each still gets its first "
        f"{OPENING_TRIALS} trials and its final, which is predicted to take at least "
        f"{timedelta(seconds=least_s)} in all. Ctrl-C stops the job and keeps what it has found."
    )
