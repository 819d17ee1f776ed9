"""The public way to bring a database up to date after its binaries have changed."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from tiletune.db.engine.database import Location, database_path
from tiletune.db.queries.outcomes import reading_outcomes
from tiletune.db.queries.timed_scopes import timed_scopes
from tiletune.kernels import FAMILIES
from tiletune.kernels.family import Family
from tiletune.kernels.user.loading import KernelSource, load_family
from tiletune.model.errors import NotFoundError
from tiletune.search.job.progress.report import JobReport, Progress
from tiletune.search.job.spec.job_spec import JobSpec, Size
from tiletune.search.job.spec.resolved_job import ResolvedJob, resolve


def refresh(
    *,
    kernel: KernelSource | None = None,
    objective: str = "time",
    devices: Sequence[int] | None = None,
    cpus: int | None = None,
    ray: str | None = None,
    allow_busy: bool = False,
    db: Location = None,
    on_progress: Callable[[Progress], None] | None = None,
) -> JobReport:
    """Verifies and times again the leaders of every size whose binaries have changed.

    The leaders are a size's last finalists, and its eight best configs. A size whose binaries
    are the same costs no GPU time, unless an earlier tiletune timed it back to back.

    Args:
        kernel: A kernel file, or a Kernel, to refresh in place of the built-in kernels.
        objective: "energy" also measures every size that has no energy yet. A size that had it
            is measured again in any case.
        devices: The GPUs to use. By default, all that are visible.
        cpus: How many cores to compile on. By default, all.
        ray: The address of a Ray cluster to run on.
        allow_busy: Whether to time on a GPU that another program is using.
        db: A SQLite path or a PostgreSQL URL. The default is TILETUNE_DB, or else tiletune.db.
        on_progress: Is called with the job's progress, several times a second.

    Returns:
        The job's report, with a result for each size that was timed again.

    Raises:
        TiletuneError: If binaries have changed, and there is no GPU to time them on.
    """
    where = JobSpec([], kernel, devices=devices, cpus=cpus, ray=ray, allow_busy=allow_busy)
    resolved = resolve_refresh(replace(where, objective=objective), db)
    # Ray and Optuna take a second to import, and bad input need not wait for that.
    from tiletune.search.job.driver import run_job
    from tiletune.search.refreshing import refresh_sizes

    return run_job(resolved, db, on_progress, refresh_sizes)


def resolve_refresh(spec: JobSpec, db: Location) -> ResolvedJob:
    """For every size that the spec's kernel has been timed at, on the GPU model that is here."""
    families: Iterable[Family] = [load_family(spec.kernel)] if spec.kernel else FAMILIES.values()
    name = next(iter(families)).name if spec.kernel else ""
    with reading_outcomes(db) as outcomes:
        timed = timed_scopes(outcomes)
    owners = {scope.operation.kernel for scope in timed}
    notes = [f"To refresh {other}, name its file with --kernel." for other in owners - {name, ""}]
    scopes = {
        s: s.problem for s in timed if s.problem and any(f.serves(s.operation) for f in families)
    }
    if not scopes:
        missing = f"{database_path(db)} has no timing of {name or 'a built-in kernel'} to refresh."
        raise NotFoundError(" ".join([missing, *sorted(notes)]))
    sizes = {each: Size(each.shape, {} if name else each.variant) for each in scopes.values()}
    smallest = min(sizes, key=lambda each: sum(each.extents))
    resolved = resolve(replace(spec, sizes=[sizes[smallest]]))
    model = resolved.target.model
    here = {each: sizes[each] for scope, each in scopes.items() if model in (None, scope.gpu)}
    if not here:
        raise NotFoundError(f"{database_path(db)} has no timing on {model} to refresh")
    # Drop the note that nothing was timed: with no changed binary, nothing needs to be.
    target = replace(resolved.target, why_no_gpu=None)
    return replace(
        resolved,
        sizes=here,
        target=target,
        strategy="refresh",
        notes=sorted(notes),
        stored_spec=None,
    )
