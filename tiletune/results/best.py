"""The best configs: those that were measured, or else those that are predicted."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

from tiletune.db.engine.database import Location, database_path
from tiletune.db.engine.location import SHIPPED
from tiletune.db.queries.outcomes import Outcomes, reading_outcomes
from tiletune.db.queries.timed_scopes import timed_scopes
from tiletune.db.records import Scope
from tiletune.model.errors import InputError, NotFoundError, at_least_one
from tiletune.model.outcomes.objective import ENERGY, check_objective
from tiletune.model.problems.problem import Problem, Shape, Variant
from tiletune.results.prediction.predicted import Prediction, predictions
from tiletune.results.ranking import Result
from tiletune.results.selection import KernelName, Selection
from tiletune.results.validity.wrong_results import has_failed
from tiletune.results.winners import top_results


def best(
    shape: Shape,
    *,
    objective: str = "time",
    kernel: KernelName = None,
    gpu: str | None = None,
    db: Location = None,
    **variant: Any,
) -> Result | Prediction:
    """Returns the fastest verified config for one problem.

    For a size that was never tuned it returns a `Prediction`, from other sizes on the same GPU
    model. If every binary that was timed has changed since, it returns the last winner with `match`
    "stale".

    Args:
        shape: The size, as "MxNxK" or three integers.
        objective: "time", or "energy" for the finalist with the fewest joules a call. That needs
            a `tune` with the same objective, and is never predicted.
        kernel: Your kernel, as its file or a `Kernel`. The default is the built-in ones.
        gpu: Any part of the GPU model's name. It is needed if several models have results.
        db: A SQLite path or a PostgreSQL URL. The default is TILETUNE_DB, or else tiletune.db.
        **variant: `dtype`, `batch`, `a_major`, `b_major` and `epilogue`, as for `tune`.

    Raises:
        NotFoundError: There is no timing to answer or predict from. If no built-in kernel
            takes the problem, the message says why.

    Example:
        >>> tiletune.best("4096x4096x4096", gpu="H100").config
    """
    found = _leaders(shape, variant, gpu, kernel, 1, objective, db)
    if len(kinds := {str(scope.operation) for scope in found}) > 1:
        listed = "; ".join(sorted(kinds))
        raise InputError(f"several kernels have results, so name one with --kernel: {listed}")
    if len(found) > 1:
        models = "; ".join(str(scope.gpu) for scope in found)
        raise InputError(f"several GPU models have results, so name one with --gpu: {models}")
    return next(iter(found.values()))[0]


def leaderboard(
    shape: Shape | None = None,
    *,
    top: int = 1,
    objective: str = "time",
    kernel: KernelName = None,
    gpu: str | None = None,
    db: Location = None,
    **variant: Any,
) -> list[Result | Prediction]:
    """Lists the fastest configs of each problem on each GPU model, best first.

    Args:
        shape: The size, as "MxNxK" or three integers. The default is every tuned size.
        top: How many configs to list for each problem and GPU model.
        objective: "time", or "energy" to list the finalists by their joules a call.
        kernel: Only this kernel of yours, as its file or a `Kernel`.
        gpu: Any part of the GPU model's name.
        db: A SQLite path or a PostgreSQL URL. The default is TILETUNE_DB, or else tiletune.db.
        **variant: `dtype`, `batch`, `a_major`, `b_major` and `epilogue`, as for `tune`.
    """
    found = _leaders(shape, variant, gpu, kernel, at_least_one("top", top), objective, db)
    return [result for results in found.values() for result in results]


def _leaders(
    shape: Shape | None,
    variant: Variant,
    gpu: str | None,
    kernel: KernelName,
    top: int,
    objective: str,
    db: Location,
) -> Mapping[Scope, Sequence[Result | Prediction]]:
    objective = check_objective(objective)
    selection = Selection.parse(shape, variant, gpu, shape is not None, kernel)
    with reading_outcomes(db) as outcomes:
        scopes = selection.within(db).scopes(outcomes)
        if not any(scope.problem for scope in scopes):
            # No built-in kernel was tuned for it, so look among the users' kernels.
            loosely = Selection.parse(shape, variant, gpu, kernel=kernel).scopes(outcomes)
            scopes += [scope for scope in loosely if scope.operation.kernel]
        if found := top_results(outcomes, scopes, top, db, objective=objective):
            return found
        with reading_outcomes(SHIPPED) as shipped:
            models = selection.models(outcomes.scope_list.models)
            if gpu and not models:
                models = selection.models(shipped.scope_list.models)
            matching = [s for s in selection.within(SHIPPED).scopes(shipped) if s.gpu in models]
            # A shipped config may not win if it has failed on the user's own GPU.
            is_barred = partial(has_failed, outcomes)
            if found := top_results(shipped, matching, top, SHIPPED, is_barred, objective):
                return found
            if objective == ENERGY:
                raise NotFoundError(
                    f"{database_path(db)} has no energy for {selection.label}: "
                    "run `tiletune tune --objective energy` first"
                )
            # Only a user's kernel file knows its valid configs, and a query never runs it.
            gpus = [] if shape is None or kernel else sorted(models, key=str)
            if guess := predictions(outcomes, shipped, selection.problem, gpus, top, db):
                return guess
            others = [] if models or kernel else sorted(m.name for m in shipped.scope_list.models)
            if shape is not None and not kernel and not any(s.operation.kernel for s in scopes):
                known = (*outcomes.scopes, *shipped.scopes)
                _refuse_impossible(selection.problem, {s.arch for s in known if s.gpu in models})
        pointer = "".join(
            f"; for the results that come with tiletune, give --gpu {n!r}" for n in others
        )
        raise NotFoundError(
            f"{database_path(db)} has no timing for {selection.label}: "
            f"{_what_it_has(outcomes, scopes)}{pointer}"
        )


def _refuse_impossible(problem: Problem, archs: Collection[str]) -> None:
    """Raises if tuning would not help."""
    # Imported here, so that a measured answer does not wait for the rules to load.
    from tiletune.evaluator.obstacles import explained, obstacle_to

    if obstacle := obstacle_to(problem, archs):
        where = f" on {' or '.join(sorted(archs))}" if archs else ""
        raise NotFoundError(f"no built-in kernel takes {problem}{where}: {explained(obstacle)}")


def _what_it_has(outcomes: Outcomes, scopes: list[Scope]) -> str:
    if next(outcomes.measurements(scopes), None):
        return "every config that was timed has failed since, see `tiletune failures`"
    if timed := timed_scopes(outcomes):
        listed = "; ".join(
            f"{scope.problem} on {scope.gpu.name}" for scope in timed[:3] if scope.gpu
        )
        return f"it has {listed}" + (f"; and {len(timed) - 3} more" if len(timed) > 3 else "")
    if any(scope.gpu for scope in scopes):
        return "every config that ran failed, see `tiletune failures`"
    if next(outcomes.builds(scopes), None):
        return "configs were compiled but not run, so run `tiletune tune` on a GPU"
    return "run `tiletune tune` first"
