"""The worker's retries. Its process is a STAND-IN that hangs on one trial."""

from types import SimpleNamespace

import pytest

from tests.support.stand_in import STAND_IN
from tiletune.evaluator.workers.gpu_worker import GpuContext, GpuWorker
from tiletune.evaluator.workers.remote import DeadlineError
from tiletune.model.outcomes.outcome import Status, Timing
from tiletune.model.problems.problem import Problem


@pytest.mark.parametrize("hanging", [0, 9, 15])
def test_a_hang_in_a_batch_costs_only_one_more_deadline(monkeypatch, hanging):
    def call(method, *arguments, deadline_s):
        if method != "evaluate":
            return 1.0
        sent.append(trials := arguments[0].values)
        if hanging in trials:
            raise DeadlineError
        return [Timing((1.0,))] * len(trials)

    worker = GpuWorker(STAND_IN.model, SimpleNamespace(), GpuContext(None, 1, False))
    monkeypatch.setattr(worker, "_call", call)
    sent, outcomes, problem = [], [], Problem.parse("64x64x64")
    while (done := len(outcomes)) < 32:
        outcomes += worker.evaluate_some(problem, list(range(done, done + 16)))
    assert outcomes.pop(hanging).status is Status.TIMEOUT
    assert outcomes == [Timing((1.0,))] * 31
    assert sum(hanging in trials for trials in sent) == 3
    assert sent[-1] == list(range(16, 32))
