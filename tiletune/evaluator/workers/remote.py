"""Calls into Ray's processes. Each call can be given up on, and its process ended.

A remote call is a generator that yields twice: once as its work begins, and then its result. Its
deadline runs from the first, so time in Ray's queue or behind a GPU's lock does not count.
Ray is imported late, because it reads its network settings as it is imported.
"""

import math
import os
import pickle
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from threading import Event
from typing import Any, NamedTuple, TypeVar

import psutil

from tiletune.evaluator.workers.node import Node, placed_on
from tiletune.model.errors import TiletuneError

Item = TypeVar("Item")

RETRY_PAUSES_S = (0, 0, 5)
ATTEMPTS = len(RETRY_PAUSES_S)
# A worker starts no further item of a batch after this long.
BATCH_S = 0.1
POLL_S = 0.1

_EXIT_DEADLINE_S = 30
# A process's start time moves with the wall clock.
_CLOCK_DRIFT_S = 60


class WorkerLostError(Exception):
    """The process died, which the trial may or may not have caused."""


class DeadlineError(Exception):
    """The call took too long."""


class StoppedError(Exception):
    """The job is closing, and no longer wants the result."""


class Process(NamedTuple):
    node_id: str
    # A pid can be reused, so the start time is kept with it.
    pid: int
    started_at: float
    # The ids of the GPUs that Ray has reserved for it.
    gpu_ids: list[str]


class PlainValues(NamedTuple):
    """It arrives as its `values`. Python's own pickler takes a third of the time of Ray's."""

    values: object

    def __reduce__(self) -> tuple[Callable[[bytes], object], tuple[bytes]]:
        return pickle.loads, (pickle.dumps(self.values),)


def submit(work: Callable[[], object], **options: Any) -> Any:
    """Queues a Ray task, which yields the fields of its `Process` and then what `work` returns."""
    from ray import cloudpickle

    return _task().options(**options).remote(cloudpickle.dumps(work))  # type: ignore[no-untyped-call]


@cache
def _task() -> Any:
    import ray

    # An inner function is pickled by value, so it reports its node even if that lacks tiletune.
    def tiletune(work: bytes) -> Iterator[object]:
        context = ray.get_runtime_context()
        gpu_ids = context.get_accelerator_ids()["GPU"]
        yield context.get_node_id(), os.getpid(), psutil.Process().create_time(), gpu_ids
        yield pickle.loads(work)()

    # Ray would run a task that crashes four times.
    return ray.remote(max_retries=0)(tiletune)


def has_yielded(call: Any, wait_s: float = 0) -> bool:
    """Whether its next value is there, or it has failed."""
    import ray

    return bool(ray.wait([call], timeout=wait_s)[0])


def receive(call: Any, closing: Event, deadline_s: float = math.inf) -> Any:
    """The next value of a call. What the remote code raised is raised here."""
    import ray

    give_up = time.monotonic() + deadline_s
    while not has_yielded(call, POLL_S):
        pause(closing, 0)
        if time.monotonic() > give_up:
            raise DeadlineError(f"it was still running after {deadline_s:g} s")
    try:
        return ray.get(next(call))
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error
    except ray.exceptions.LocalRayletDiedError as error:
        # No task can be started from here again, so retrying would only blame configs.
        raise TiletuneError(
            "the Ray node that this job runs on has died: start Ray there again, and resume the job"
        ) from error
    except ray.exceptions.RayError as error:
        raise WorkerLostError("its process died") from error


def cancel(task: Any) -> None:
    """Removes a task from Ray's queue, or ends it. Its resources go back to Ray."""
    import ray

    ray.cancel(task, force=True)


def end_process(node: Node, process: Process) -> None:
    """Unlike `ray.kill`, it returns only once any kernel or compiler of the process is gone."""
    if node.is_local:
        # Not through Ray, which may have been told to stop too.
        _kill(process)
    else:
        killing = submit(lambda: _kill(process), num_cpus=0, **placed_on(node.ray_id))
        has_yielded(killing.completed(), _EXIT_DEADLINE_S)


def _kill(target: Process) -> None:
    give_up = time.monotonic() + _EXIT_DEADLINE_S
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(target.pid)
        if abs(process.create_time() - target.started_at) > _CLOCK_DRIFT_S:
            return
        # An nvcc would go on compiling, and a sanitizer would keep the GPU.
        for each in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                each.kill()
        while time.monotonic() < give_up and not _has_exited(process):
            time.sleep(0.01)


def _has_exited(process: psutil.Process) -> bool:
    return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1


def pause(closing: Event, seconds: float) -> None:
    if closing.wait(seconds):
        raise StoppedError


def attempts(closing: Event) -> Iterator[None]:
    """Yields once for each attempt, with pauses so that a brief host fault does not fail all."""
    for pause_s in RETRY_PAUSES_S:
        pause(closing, pause_s)
        yield


def while_quick(items: Sequence[Item]) -> Iterator[Item]:
    """Yields the first item, and more while the batch is within its time."""
    ends_at = time.monotonic() + BATCH_S
    for item in items:
        yield item
        if time.monotonic() > ends_at:
            return
