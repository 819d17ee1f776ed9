"""Spreads tasks over workers. Each worker is driven by one thread of the driver."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from threading import Condition, Thread
from typing import Any, Concatenate, Generic, NamedTuple, ParamSpec, TypeVar

from tiletune.evaluator.workers.remote import BATCH_S, StoppedError

# A worker that has had nothing to do for this long gives back what it holds.
IDLE_S = 10.0

_LARGEST_BATCH = 64
# A call that takes less may have spent most of it in Ray, or waiting for the driver's GIL.
_QUICK_CALL_S = 3 * BATCH_S


class RequeueError(Exception):
    """The worker lost its GPU and will ask for another. The task goes back in the queue."""


class SetAsideError(Exception):
    """The worker's GPU is unusable, for a reason that has nothing to do with any config."""


class Worker:
    # What it is waiting for, as text for a notice.
    waiting_for: str | None = None

    def get_ready(self) -> bool:
        """Called again while it returns False. Meanwhile tasks go to the other workers."""
        return True

    def release(self) -> None:
        """Frees its process and its GPU. It may be asked to get ready again."""

    def retire(self) -> None:
        """Called as it is set aside."""


SomeWorker = TypeVar("SomeWorker", bound=Worker)
Result = TypeVar("Result")
Item = TypeVar("Item")
Arguments = ParamSpec("Arguments")


class _Task(NamedTuple):
    future: Future[Any]
    # Takes a worker, `shared` and some items. Returns results for one or more, from the front.
    run: Callable[..., Sequence[object]]
    shared: object = None
    item: object = None


def next_batch_size(most: int, taken: int, answered: int, seconds: float) -> int:
    """Batches grow until the worker cuts one short, which it does by its own clock."""
    if answered == taken and seconds < _QUICK_CALL_S:
        return min(_LARGEST_BATCH, max(most, 2 * taken))
    return max(1, answered if seconds < _QUICK_CALL_S else answered // 2)


class WorkQueue(Generic[SomeWorker]):
    """Workers may come and go. The task of one that is lost goes to another."""

    def __init__(self) -> None:
        self.workers: list[SomeWorker] = []
        # Why each worker that has left was set aside.
        self.losses: list[str] = []
        # When a task last finished, by the monotonic clock.
        self.finished_at = 0.0
        self._tasks: deque[_Task] = deque()
        # How many tasks each busy worker has.
        self._busy: dict[SomeWorker, int] = {}
        self._threads: list[Thread] = []
        self._changed = Condition()
        self._is_closed = False

    @property
    def size(self) -> int:
        return len(self.workers)

    @property
    def waiting_for(self) -> str | None:
        """What all of the queue's work is waiting for, if anything."""
        with self._changed:
            needed = self._busy or (self.workers if self._tasks else [])
            waits = [worker.waiting_for for worker in needed]
        return waits[0] if waits and all(waits) else None

    def add(self, worker: SomeWorker) -> None:
        with self._changed:
            self.workers.append(worker)
            self._threads.append(Thread(target=self._serve, args=[worker], name="tiletune"))
            self._threads[-1].start()

    def submit(
        self,
        task: Callable[Concatenate[SomeWorker, Arguments], Result],
        *arguments: Arguments.args,
        **options: Arguments.kwargs,
    ) -> Future[Result]:
        return self._enqueue(
            _Task(Future(), lambda worker, *_: [task(worker, *arguments, **options)])
        )

    def submit_to_batch(
        self,
        task: Callable[[SomeWorker, Any, list[Item]], Sequence[Result]],
        shared: object,
        item: Item,
    ) -> Future[Result]:
        """While tasks are quick, a worker takes several at once: a call through Ray costs 2 ms."""
        return self._enqueue(_Task(Future(), task, shared, item))

    def withdraw(self, futures: Iterable[Future[Any]]) -> set[Future[Any]]:
        """Drops those of these tasks that no worker has, and returns them. They never finish.

        `Future.cancel` would miss the rest of a batch that a worker has cut short.
        """
        with self._changed:
            queued = {task.future for task in self._tasks}.intersection(futures)
            self._tasks = deque(task for task in self._tasks if task.future not in queued)
        return queued

    def close(self) -> None:
        """Returns once every worker has ended."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()

    def _enqueue(self, task: _Task) -> Future[Any]:
        with self._changed:
            self._tasks.append(task)
            self._changed.notify()
        return task.future

    def _serve(self, worker: SomeWorker) -> None:
        most = 1
        try:
            while not self._is_closed:
                if not self._wait_for_tasks():
                    worker.release()
                elif worker.get_ready() and (batch := self._take(most)):
                    started_at = time.monotonic()
                    answered = self._run(worker, batch)
                    most = next_batch_size(
                        most, len(batch), answered, time.monotonic() - started_at
                    )
        except StoppedError:
            pass
        except Exception as error:
            worker.retire()
            with self._changed:
                self.losses.append(str(error))
                self.workers.remove(worker)
        finally:
            worker.release()

    def _wait_for_tasks(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._tasks or self._is_closed, IDLE_S)
            if self._tasks:
                # This worker may be slow to get ready, so the next one is woken too.
                self._changed.notify()
            return bool(self._tasks) and not self._is_closed

    def _take(self, most: int) -> list[_Task]:
        """Takes a batch of like tasks, and no more than this worker's share of the work."""
        batch: list[_Task] = []
        with self._changed:
            queued = len(self._tasks)
            # Shares of the queue alone would halve and halve, and each costs a call.
            share = max(-(-queued // self.size), (queued + sum(self._busy.values())) // self.size)
            for _ in range(min(most, share, queued)):
                task = self._tasks[0]
                if batch and (task.run, task.shared) != (batch[0].run, batch[0].shared):
                    break
                future = self._tasks.popleft().future
                if future.running() or future.set_running_or_notify_cancel():
                    batch.append(task)
        return batch

    def _run(self, worker: SomeWorker, batch: list[_Task]) -> int:
        """Returns how many tasks finished. The rest go back to the head of the queue."""
        first, answered = batch[0], 0
        with self._changed:
            self._busy[worker] = len(batch)
        try:
            for result in first.run(worker, first.shared, [task.item for task in batch]):
                self.finished_at = time.monotonic()
                batch[answered].future.set_result(result)
                answered += 1
        except RequeueError:
            pass
        except SetAsideError:
            raise
        except Exception as error:
            first.future.set_exception(error)
            answered = 1
        finally:
            with self._changed:
                del self._busy[worker]
                self._tasks.extendleft(reversed(batch[answered:]))
                self._changed.notify(len(batch) - answered)
        return answered
