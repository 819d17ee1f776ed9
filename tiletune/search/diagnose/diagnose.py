"""Runs ablation experiments on a failing config, and stores the diagnosis."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from tiletune.db.engine.database import Location
from tiletune.db.queries.outcomes import reading_outcomes
from tiletune.db.records import StoredFailure, StoredKernel
from tiletune.kernels import FAMILIES
from tiletune.kernels.family import Family
from tiletune.kernels.space import KnobChoices
from tiletune.kernels.user.definition import Kernel
from tiletune.kernels.user.loading import load_family
from tiletune.model.errors import InputError, TiletuneError
from tiletune.model.outcomes.outcome import Status
from tiletune.model.problems.problem import Shape
from tiletune.results.failures.neighbours import nearest_working
from tiletune.results.failures.why import Explanation, Subject, find_subject, why
from tiletune.results.selection import KernelName, Selection
from tiletune.search.diagnose.ablations import plan_experiments
from tiletune.search.job.progress.report import Progress
from tiletune.search.job.spec.job_spec import Size
from tiletune.search.job.spec.resolved_job import ResolvedJob, usable_cpus
from tiletune.search.job.spec.target import Target, choose_target


def diagnose(
    config_id: str | None = None,
    *,
    knobs: KnobChoices | None = None,
    family: str | None = None,
    kernel: KernelName = None,
    shape: Shape | None = None,
    gpu: str | None = None,
    db: Location = None,
    on_progress: Callable[[Progress], None] | None = None,
    **variant: Any,
) -> Explanation:
    """Finds the cause of a config's failure by running variations of it.

    It needs the GPU model on which the config failed, except for a compile error.

    Args:
        config_id: The config's id, or a unique prefix of it.
        knobs: Its knobs' values, in place of an id.
        family: The built-in family that `knobs` belong to.
        kernel: Your kernel, as a file or a `Kernel`. Its file is run. The default is the file that
            its last job used.
        shape: The size at which it failed, as "MxNxK".
        gpu: Any part of the GPU model's name.
        db: A SQLite path or a PostgreSQL URL. The default is TILETUNE_DB, or else tiletune.db.
        on_progress: Called with a `Progress` as the experiments run.
        **variant: The rest of the problem, such as `dtype`, as for `tune`.

    Returns:
        What `why` returns, with the new `diagnosis`.
    """
    selection = Selection.parse(shape, variant, gpu, kernel=kernel)
    with reading_outcomes(db) as outcomes:
        subject = find_subject(outcomes, config_id, knobs, family, selection, db)
        config, scope, failed, _, problem = subject
        if not isinstance(failed, StoredFailure) or problem is None:
            raise InputError(
                f"config {config.id} has not failed at a size, so there is nothing to diagnose"
            )
        # A wrong result may be that of another config with the same cubin.
        config = failed.config
        nearest = nearest_working(outcomes, config, scope, or_compiled=scope.gpu is None)
        found = _family_of(subject, kernel, outcomes.kernel(scope))
    if refusal := found.refusal(scope.operation) or found.violation(config, scope.arch, None):
        raise InputError(f"config {config.id} cannot be run at all: {refusal.message}")

    # Compiling is enough to repeat a compiler's error.
    only_compiles = failed.failure.status is Status.COMPILE_ERROR
    target = Target(scope.arch, ()) if only_compiles else choose_target([found], scope.arch, None)
    if not only_compiles and (not target.gpus or scope.gpu not in (None, target.model)):
        needed = scope.gpu.name if scope.gpu else f"an {scope.arch} GPU"
        raise TiletuneError(
            f"diagnosing this failure needs {needed}, and here there is {target.model or 'none'}"
        )
    working = nearest.config if nearest else found.config().knobs
    tile = None if only_compiles else found.tile_at(config, scope.arch, problem)
    plan = plan_experiments(found, config, problem, tile, working)
    resolved = ResolvedJob(
        sizes={problem: Size(problem.shape)},
        target=replace(target, gpus=target.gpus[:1]),
        families=[found],
        strategy="diagnose",
        cpus=usable_cpus(None),
        # A busy GPU does no harm, because a diagnosis stores no timing.
        allow_busy=True,
    )
    # Ray and Optuna take a second to import, and bad input need not wait for that.
    from tiletune.search.diagnose.experiments import run_experiments
    from tiletune.search.job.driver import run_job

    report = run_job(
        resolved, db, on_progress, lambda job: run_experiments(job, found, plan, failed)
    )
    if report.state != "done":
        raise TiletuneError("the diagnosis was stopped")
    return why(subject.config.id, kernel=kernel, shape=shape, gpu=gpu, db=db, **variant)


def _family_of(subject: Subject, given: KernelName, record: StoredKernel | None) -> Family:
    name = subject.config.family
    if record is None:
        if name not in FAMILIES:
            raise InputError(f"the family {name} is not known here")
        return FAMILIES[name]
    is_loadable = isinstance(given, Kernel) or (given is not None and Path(given).is_file())
    source = given if is_loadable else record.path
    if source is None:
        raise InputError(
            f"this database has no kernel file for {name}: name it with --kernel, or from Python "
            "pass the Kernel"
        )
    family = load_family(source)
    if family.fingerprint != record.fingerprint:
        raise InputError(f"{name} has changed since it was tuned: tune it again first")
    return family
