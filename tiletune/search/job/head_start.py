"""What the driver works out while it waits for its own Ray to start, which takes seconds."""

from concurrent.futures import Future, ThreadPoolExecutor
from importlib import import_module

from tiletune.evaluator.bulk_screening import BulkScreen, SpaceVerdicts, screen_space, suits_bulk
from tiletune.kernels import FAMILIES
from tiletune.kernels.space import Space
from tiletune.model.problems.operation import Operation
from tiletune.search.job.budgets.time_shares import weigh
from tiletune.search.job.spec.resolved_job import ResolvedJob

Screens = dict[object, Future[tuple[SpaceVerdicts, BulkScreen] | None]]


def screen_key(space: Space, operation: Operation) -> object:
    return space.family.name, operation, *space.values.values()


def load_learner() -> None:
    """scikit-learn takes a second or more, which the first results would otherwise wait for."""
    import_module("tiletune.search.strategies.learner")


def take_head_start(resolved: ResolvedJob, screens: Screens) -> None:
    """Adds the first size's space to `screens`, and returns at once."""
    first = next(iter(weigh(resolved.sizes, resolved.target)))
    space, operation = resolved.spaces[first][0], first.operation
    thread = ThreadPoolExecutor(1)
    # A user's rules may hang or crash, so they run only in a worker.
    if FAMILIES.get(space.family.name) is space.family and suits_bulk(space.family):
        screens[screen_key(space, operation)] = thread.submit(
            screen_space, space, resolved.target.arch, operation, resolved.validate
        )
    if resolved.strategy == "guided" and resolved.target.gpus:
        thread.submit(load_learner)
    thread.shutdown(wait=False)
