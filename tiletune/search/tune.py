"""The public ways to run a job.

Ray and Optuna take a second to import, and bad input need not wait for that.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tiletune.db.engine.database import Location, writing
from tiletune.db.engine.transactions import transact
from tiletune.db.records import StoredJob
from tiletune.db.writes.job_control import add_job, fail_queued_job
from tiletune.kernels.family import Family
from tiletune.kernels.space import KnobChoices
from tiletune.kernels.user.loading import KernelSource
from tiletune.model.errors import InputError, TiletuneError
from tiletune.model.problems.problem import Shape, Variant
from tiletune.results.jobs import find_job, state_of
from tiletune.search.job.progress.report import JobReport, Progress
from tiletune.search.job.spec.job_spec import JobSpec, Size
from tiletune.search.job.spec.resolved_job import resolve
from tiletune.search.job.spec.target import as_before
from tiletune.search.strategies.strategy import Strategy
from tiletune.workloads.workload import Workload

_GIVE_SHAPES = 'give each shape as an argument, as in tune("64x64x64", "8x8x8") or tune(*shapes)'


def tune(
    *shapes: Shape | Workload,
    kernel: KernelSource | None = None,
    arch: str | None = None,
    family: str | Family | None = None,
    strategy: Strategy = "guided",
    objective: str = "time",
    trials: int | None = None,
    time_s: float | None = None,
    knobs: KnobChoices | None = None,
    seed: int | None = None,
    devices: Sequence[int] | None = None,
    cpus: int | None = None,
    ray: str | None = None,
    remeasure: bool = False,
    validate: bool = True,
    allow_busy: bool = False,
    deadline_s: float | None = None,
    db: Location = None,
    on_progress: Callable[[Progress], None] | None = None,
    **variant: Any,
) -> JobReport:
    """Searches each shape, stores every outcome, and reports the best configs.

    Ctrl-C ends the job early, and the report then holds the best so far.

    Args:
        *shapes: Each is "MxNxK" or three integers; has a range for M, as in "1..8192x4096x4096";
            or is a whole workload, as `tiletune.shapes` reads it.
        kernel: A kernel file, or a `Kernel`, to tune in place of the built-in ones.
        arch: What to compile for. The default is the GPU's, or else "sm90".
        family: A built-in family. The default is the first that can do the size.
        strategy: "guided" (Bayesian optimisation over a cost model), "tpe", "random", "exhaustive",
            or any Optuna sampler. A sampler is kept to valid and untried configs. Its job cannot
            be resumed, but can be run again.
        objective: "time", or "energy" to measure the finalists' joules a call, and report the
            config that needs the fewest. The search itself goes by time.
        trials: How many new configs to try for each shape.
        time_s: How long the whole job may search.
        knobs: The values to search in place of the usual ones, as in {"stages": [3, 4]}.
        seed: The random seed of a strategy that is given by name.
        devices: The GPUs to use. The default is all of the first usable model.
        cpus: How many workers to start. The default is one for each core.
        ray: The address of a Ray cluster to run on.
        remeasure: Whether to run again the configs that have a stored outcome.
        validate: If False, the rules' errors are only warnings, and those configs run too.
        allow_busy: Whether to time on a GPU that another program is using.
        deadline_s: How long one trial may run before it is killed.
        db: A SQLite path or a PostgreSQL URL. The default is TILETUNE_DB, or else tiletune.db.
        on_progress: Called with a `Progress` several times a second.
        **variant: The rest of the problem: its `kind`, `batch`, and that kind's options. Those of
            the dense kind, the default, are `dtype`, `a_major`, `b_major` and `epilogue`.

    Example:
        >>> report = tiletune.tune("4096x4096x4096", trials=64)
        >>> report.results[0].best.vs_cublas
    """
    spec = JobSpec(
        sizes=list(_sizes(shapes, variant)),
        kernel=kernel,
        arch=arch,
        family=family,
        strategy=strategy,
        objective=objective,
        trials=trials,
        time_s=time_s,
        knobs=knobs,
        seed=seed,
        devices=devices,
        cpus=cpus,
        ray=ray,
        remeasure=remeasure,
        validate=validate,
        allow_busy=allow_busy,
        deadline_s=deadline_s,
    )
    resolved = resolve(spec)
    from tiletune.search.job.driver import run_job

    report = run_job(resolved, db, on_progress)
    unread = [note for each in shapes if isinstance(each, Workload) for note in each.notes]
    return replace(report, notes=unread + report.notes)


def enqueue(spec: JobSpec, db: Location, origin: str = "server") -> int:
    """Stores a job for `resume` to run."""
    request = resolve(spec).as_json(origin)
    with writing(db) as engine:
        return transact(engine, partial(add_job, request=request))


def resume(
    job: int,
    *,
    devices: Sequence[int] | None = None,
    cpus: int | None = None,
    ray: str | None = None,
    allow_busy: bool = False,
    db: Location = None,
    on_progress: Callable[[Progress], None] | None = None,
) -> JobReport:
    """Runs what is left of a job that has not finished. It runs the job's kernel file, if any.

    Args:
        job: The job's number.
        devices: The GPUs to use, in place of those that the job was given. The model must match.
        cpus: How many workers to start, in place of the job's own number.
        ray: The address of a Ray cluster, in place of the job's own.
        allow_busy: Whether to time on a GPU that another program is using.
        db: A SQLite path or a PostgreSQL URL. The default is TILETUNE_DB, or else tiletune.db.
        on_progress: Called with a `Progress` several times a second.
    """
    return run_stored_job(find_job(job, db), devices, cpus, ray, allow_busy, db, on_progress)


def run_stored_job(
    stored: StoredJob,
    devices: Sequence[int] | None,
    cpus: int | None,
    ray: str | None,
    allow_busy: bool,
    db: Location = None,
    on_progress: Callable[[Progress], None] | None = None,
) -> JobReport:
    """As `resume`. It refuses a job whose state has changed since `stored` was read."""
    name, state = f"job {stored.id}", state_of(stored)
    if state == "running":
        raise TiletuneError(f"{name} is still running, as process {stored.pid} on {stored.host}")
    if state in ("done", "withdrawn"):
        raise TiletuneError(f"{name} is {state}, so there is nothing to resume")
    try:
        if not stored.request.get("order"):
            raise InputError(
                f"{name} cannot be resumed from here: run it again, which repeats no finished work"
            )
        spec = JobSpec.from_json(stored.request["order"])
        if devices is not None or ray is not None:
            spec = replace(spec, devices=devices, ray=ray)
        spec = replace(spec, cpus=spec.cpus if cpus is None else cpus)
        resolved = resolve(replace(spec, allow_busy=spec.allow_busy or allow_busy))
        resolved = replace(resolved, gpu_names=stored.gpu.split("; ") if stored.gpu else ())
        if not resolved.ray:
            as_before([resolved.target], resolved.gpu_names)
    except TiletuneError as error:
        if stored.state == "queued" and (devices, cpus, ray) == (None, None, None):
            with writing(db) as engine:
                transact(engine, partial(fail_queued_job, job=stored.id, error=str(error)))
        raise
    from tiletune.search.job.driver import run_job

    return run_job(resolved, db, on_progress, earlier=stored)


def _sizes(shapes: Sequence[Shape | Workload], variant: Variant) -> Iterator[Size]:
    # Either would otherwise be taken for an option of the problem.
    for keyword in variant.keys() & {"shape", "shapes"}:
        raise InputError(f"tune has no keyword {keyword}: {_GIVE_SHAPES}")
    for shape in shapes:
        if isinstance(shape, Workload):
            for entry in shape.entries:
                problem = entry.problem
                yield Size(problem.shape, problem.variant, entry.count, entry.names, shape.tokens)
        elif _is_several(shape):
            raise InputError(f"one argument holds a list of shapes: {_GIVE_SHAPES}")
        else:
            yield Size(shape, variant)


def _is_several(shape: object) -> bool:
    """Whether it holds shapes, where a shape holds integers."""
    items = shape if isinstance(shape, list | tuple | set) else ()
    return any(isinstance(each, Sequence | Workload) and not str(each).isdigit() for each in items)
