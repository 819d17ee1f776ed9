import time
from concurrent.futures import wait
from contextlib import closing
from threading import Event

import pytest

from tiletune.evaluator.workers.work_queue import SetAsideError, Worker, WorkQueue, next_batch_size


class Scaler(Worker):
    def __init__(self, is_doomed=False, waiting_for=None):
        self.is_doomed, self.batches, self.ended = is_doomed, [], Event()
        self.waiting_for = waiting_for

    def get_ready(self):
        time.sleep(0.01 if self.waiting_for else 0)
        return not self.waiting_for

    def release(self):
        self.ended.set()

    def scale_up_to_three(self, factor, numbers):
        if self.is_doomed:
            raise SetAsideError("it is broken")
        self.batches.append(numbers)
        return [factor * number for number in numbers[:3]]


def test_each_task_of_a_batch_gets_its_own_answer_and_kinds_do_not_mix():
    with closing(WorkQueue()) as queue:
        asked = [(factor, number) for factor in (2, 3) for number in range(40)]
        futures = [queue.submit_to_batch(Scaler.scale_up_to_three, *each) for each in asked]
        assert futures.pop(5).cancel()
        del asked[5]
        queue.add(worker := Scaler())
        assert [future.result() for future in futures] == [a * b for a, b in asked]
    assert max(map(len, worker.batches)) > 3


@pytest.mark.parametrize(
    ("most", "taken", "answered", "seconds", "expected"),
    [
        # A busy driver makes a call slow, though the task is quick.
        (1, 1, 1, 0.06, 2),
        (16, 16, 16, 0.01, 32),
        (64, 64, 64, 0.01, 64),
        (8, 1, 1, 0.01, 8),
        (16, 16, 5, 0.06, 5),
        (16, 16, 1, 0.75, 1),
        (1, 1, 1, 0.4, 1),
        (4, 4, 0, 0.01, 1),
    ],
)
def test_batches_grow_until_one_is_slow_or_cut_short(most, taken, answered, seconds, expected):
    assert next_batch_size(most, taken, answered, seconds) == expected


def test_the_rest_of_a_batch_that_was_cut_short_can_be_withdrawn(monkeypatch):
    def first_only(worker, _, numbers):
        worker.waiting_for = "the test"
        taken.extend(numbers)
        return numbers[:1]

    taken = []
    with closing(WorkQueue()) as queue:
        take = queue._take
        monkeypatch.setattr(queue, "_take", lambda most: take(3))
        futures = [queue.submit_to_batch(first_only, None, number) for number in range(5)]
        queue.add(worker := Scaler())
        assert futures[0].result() == 0 and taken == [0, 1, 2]
        while queue._busy:
            time.sleep(0.01)
        assert queue.withdraw(futures[:4]) == set(futures[1:4])
        worker.waiting_for = None
        assert futures[4].result() == 4 and taken == [0, 1, 2, 4]


def test_a_lost_workers_task_waits_for_another_worker():
    with closing(WorkQueue()) as queue:
        queue.add(doomed := Scaler(is_doomed=True))
        future = queue.submit_to_batch(Scaler.scale_up_to_three, 2, 21)
        doomed.ended.wait()
        assert (queue.size, future.done(), queue.losses[0]) == (0, False, "it is broken")
        queue.add(Scaler())
        assert future.result() == 42


def test_a_task_that_raises_costs_no_worker():
    with closing(WorkQueue()) as queue:
        queue.add(Scaler())
        futures = [queue.submit(lambda _, divisor: 6 / divisor, each) for each in (0, 3)]
        wait(futures)
    with pytest.raises(ZeroDivisionError):
        futures[0].result()
    assert futures[1].result() == 2


def test_work_is_held_up_only_while_no_worker_can_take_it():
    with closing(WorkQueue()) as queue:
        queue.add(Scaler(waiting_for="a GPU"))
        assert queue.waiting_for is None
        future = queue.submit_to_batch(Scaler.scale_up_to_three, 2, 21)
        assert queue.waiting_for == "a GPU"
        queue.add(Scaler())
        assert (future.result(), queue.waiting_for) == (42, None)
