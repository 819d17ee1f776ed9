"""How far a job has got with each of its sizes."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tiletune.dashboards.views.searched_space import SearchedSpace, SearchedSpaces
from tiletune.db.queries.jobs import count_by_scope
from tiletune.db.queries.outcomes import Outcomes
from tiletune.db.records import Scope, StoredJob
from tiletune.db.schema import tables
from tiletune.model.kernels.config import Config
from tiletune.model.outcomes.outcome import Failure
from tiletune.results.export.choice import with_wider
from tiletune.results.jobs import Job
from tiletune.results.ranking import Result, ranking_with_stale

_LISTED_CAUSES = 3


class Cause(NamedTuple):
    example: Failure
    configs: int


@dataclass(frozen=True)
class JobSize:
    problem: str
    # "finished", "none works", "searching", "unfinished" or "waiting".
    state: str
    # None until the job begins the size.
    scope: Scope | None = None
    searched: SearchedSpace | None = None
    # What this job added.
    timed: int = 0
    failed: int = 0
    # The best in the job's space, whichever job timed it.
    best: Result | None = None
    # If none works, the commonest reasons.
    causes: Sequence[Cause] = ()


def job_sizes(outcomes: Outcomes, stored: StoredJob, job: Job, page: slice) -> list[JobSize]:
    """One for each problem and GPU model."""
    timed, failed = (
        count_by_scope(outcomes.connection, table, job.job)
        for table in (tables.measurements, tables.failures)
    )
    spaces, finished = SearchedSpaces(outcomes, stored), set(job.finished)
    scopes = {
        name: _scopes_of(outcomes, job, name) for name in job.request.get("problems", [])[page]
    }
    outcomes.prefetch_finals([scope for own in scopes.values() for scope in own])

    def size_at(name: str, scope: Scope) -> JobSize:
        number = outcomes.scope_list.ids[scope]
        is_finished, has_tried = name in finished, bool(timed[number] or failed[number])
        if not (is_finished or has_tried):
            return JobSize(name, _unfinished(job, name, has_tried))
        searched = spaces.at(scope)
        ranked = ranking_with_stale(outcomes, scope) if scope.gpu else ()
        best = next((e.result() for e in ranked if _is_in(searched, e.config)), None)
        causes = _why_none_works(outcomes, scope, searched) if is_finished and not best else []
        state = "none works" if causes else "finished"
        if not is_finished:
            state = _unfinished(job, name, has_tried)
        return JobSize(name, state, scope, searched, timed[number], failed[number], best, causes)

    found = []
    for name, own in scopes.items():
        state = "finished" if name in finished else _unfinished(job, name, False)
        found += [size_at(name, scope) for scope in own] or [JobSize(name, state)]
    return found


def _scopes_of(outcomes: Outcomes, job: Job, problem: str) -> list[Scope]:
    gpus = job.gpu.split("; ") if job.gpu else [None]
    return [
        scope
        for scope in outcomes.scope_list.holding_at(problem.partition(" ")[0])
        if str(scope.problem) == problem
        and (scope.gpu.name if scope.gpu else None) in gpus
        and (scope.gpu or job.request.get("arch") in (None, scope.arch))
    ]


def _unfinished(job: Job, problem: str, has_tried: bool) -> str:
    if (job.progress or {}).get("shape") == problem.partition(" ")[0]:
        return "searching"
    return "unfinished" if has_tried or job.state not in ("queued", "running") else "waiting"


def _is_in(searched: SearchedSpace | None, config: Config) -> bool:
    return searched is None or searched.space.index(config) is not None


def _why_none_works(
    outcomes: Outcomes, scope: Scope, searched: SearchedSpace | None
) -> list[Cause]:
    """For a size with no timing. Empty if a job with no GPU compiled some config for it."""
    if searched and not searched.valid:
        rejected = (
            each.failures[n] for each in searched.rejected() for n in each.entries["failure"]
        )
        return _commonest(rejected)
    built = () if scope.gpu else outcomes.builds(with_wider(scope))
    if any(_is_in(searched, each.config) for each in built):
        return []
    failed = outcomes.failures(with_wider(scope))
    return _commonest(each.failure for each in failed if _is_in(searched, each.config))


def _commonest(failures: Iterable[Failure]) -> list[Cause]:
    counts: Counter[str] = Counter()
    examples: dict[str, Failure] = {}
    for failure in failures:
        counts[failure.cause] += 1
        examples.setdefault(failure.cause, failure)
    return [Cause(examples[cause], count) for cause, count in counts.most_common(_LISTED_CAUSES)]
