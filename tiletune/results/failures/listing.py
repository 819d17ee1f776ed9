"""The configs that failed."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, Self

from tiletune.db.engine.database import Location, database_path
from tiletune.db.queries.jobs import count_jobs
from tiletune.db.queries.outcomes import Outcomes, reading_outcomes
from tiletune.db.records import Scope, StoredFailure
from tiletune.model.errors import NotFoundError, at_least_one, one_of
from tiletune.model.kernels.config import KnobValue
from tiletune.model.outcomes.outcome import FAILURE_STATUSES, Status
from tiletune.model.problems.problem import Shape
from tiletune.results.failures.rejections import rejected_in
from tiletune.results.selection import KernelName, Selection, Where
from tiletune.results.validity.versions import is_current


@dataclass(frozen=True)
class FailedConfig(Where):
    """One failure of one config.

    Attributes:
        config_id: The config's id.
        family: Its kernel family, or the name of your kernel.
        config: Its knobs.
        status: "rejected", "compile_error", "launch_error", "fault", "timeout" or "wrong_result".
        cause: A short name that similar failures share, such as a rule or a CUDA error.
        reason: What went wrong, with this config's numbers.
        fix: What to change.
        job: The job that found it.
    """

    config_id: str
    family: str
    config: Mapping[str, KnobValue]
    status: str
    cause: str
    reason: str
    fix: str
    job: int

    @classmethod
    def of_stored(cls, stored: StoredFailure) -> Self:
        config, failure, scope = stored.config, stored.failure, stored.scope
        return cls(
            **vars(Where.of(scope)),
            config_id=config.id,
            family=config.family,
            config=config.knobs,
            status=failure.status.value,
            cause=failure.cause,
            reason=failure.reason,
            fix=failure.fix,
            job=stored.job,
        )


def failures(
    *,
    job: int | None = None,
    status: str | None = None,
    shape: Shape | None = None,
    kernel: KernelName = None,
    limit: int | None = None,
    db: Location = None,
    **variant: Any,
) -> list[FailedConfig]:
    """Lists the configs that failed: newest first, and rejections last.

    Args:
        job: Everything that this job recorded. By default, only failures that are still current.
        status: Only this status, such as "fault".
        shape: Only this size, as "MxNxK", and failures that apply to every size.
        kernel: Only this kernel of yours, as its file or a `Kernel`.
        limit: The most to return.
        db: A SQLite path or a PostgreSQL URL. The default is TILETUNE_DB, or else tiletune.db.
        **variant: Only this `dtype`, `batch`, `a_major`, `b_major` or `epilogue`.
    """
    selection = Selection.parse(shape, variant, kernel=kernel)
    limit = None if limit is None else at_least_one("limit", limit)
    statuses = chosen_statuses(status)
    with reading_outcomes(db) as outcomes:
        require_job(outcomes, job, db)
        stored = stored_failures(outcomes, selection.scopes(outcomes), statuses, job)
        return [FailedConfig.of_stored(failure) for failure in islice(stored, limit)]


def chosen_statuses(status: str | None) -> tuple[Status, ...]:
    if status is None:
        return FAILURE_STATUSES
    return (Status(one_of("status", status.replace("-", "_"), FAILURE_STATUSES)),)


def stored_failures(
    outcomes: Outcomes, scopes: list[Scope], statuses: Collection[Status], job: int | None = None
) -> Iterator[StoredFailure]:
    """The current failures, or all that one job recorded: newest first, and rejections last."""
    for stored in outcomes.failures(scopes, statuses, job=job):
        if job is not None or is_current(outcomes, stored):
            yield stored
    if Status.REJECTED in statuses:
        yield from chain.from_iterable(rejected_in(outcomes, scopes, job))


def require_job(outcomes: Outcomes, job: int | None, db: Location) -> None:
    if job is not None and not count_jobs(outcomes.connection, at_least_one("job", job)):
        raise NotFoundError(f"{database_path(db)} has no job {job}")
