"""The driver's heartbeat, which marks its job as alive and notices a cancellation."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import partial
from threading import Event, Thread
from typing import Any

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import SQLAlchemyError

from tiletune.db.engine.transactions import transact
from tiletune.db.records import StoredJob
from tiletune.db.writes.job_control import add_job, beat, claim_job, end_job
from tiletune.model.errors import TiletuneError
from tiletune.search.job.progress.report import Progress
from tiletune.search.job.spec.resolved_job import ResolvedJob

_BEAT_S = 1


class Heartbeat:
    def __init__(self, engine: Engine, resolved: ResolvedJob, earlier: StoredJob | None) -> None:
        """Claims the job, which is new unless an `earlier` one is being resumed."""
        checkpoint = (earlier.checkpoint if earlier else None) or {}
        # The searches that have ended, by name.
        self.finished: list[str] = list(checkpoint.get("finished", []))
        # Each search's trial count. Outcomes cannot give it, since a compile error names no size.
        self.trials: dict[str, int] = dict(checkpoint.get("trials", {}))
        self.progress: Progress | None = None
        self.is_cancelled = False
        # On the monotonic clock, as if the job had never been stopped.
        self.started_at: float = time.monotonic() - checkpoint.get("spent_s", 0)
        self._engine = engine
        self._claims = (earlier.claims if earlier else 0) + 1
        self._gpu = earlier.gpu if earlier else None
        self.job = transact(engine, partial(_claim, resolved=resolved, earlier=earlier))

    def runs_on(self, gpu: str | None) -> None:
        """Stores the GPU at once, so that a later job can tell whether these builds were run."""
        self._gpu = gpu
        transact(self._engine, partial(beat, job=self.job, claims=self._claims, **self._columns()))

    @contextmanager
    def beating(self, stop_job: Callable[[], None]) -> Iterator[None]:
        ended = Event()

        def keep_beating() -> None:
            while not ended.wait(_BEAT_S):
                # Skip a beat on a database error. The job's own writes retry, or report it.
                with suppress(SQLAlchemyError), self._engine.begin() as connection:
                    if not beat(connection, self.job, self._claims, **self._columns()):
                        self.is_cancelled = True
                        stop_job()

        thread = Thread(target=keep_beating, name="tiletune-heartbeat", daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join(_BEAT_S)

    def end(self, state: str, error: str | None = None) -> None:
        columns: dict[str, Any] = self._columns() | {"error": error, "progress": None}
        ending = partial(end_job, job=self.job, claims=self._claims, state=state, **columns)
        transact(self._engine, ending)

    def _columns(self) -> dict[str, Any]:
        progress = self.progress and {
            name: value for name, value in asdict(self.progress).items() if name != "counts"
        }
        spent_s = round(time.monotonic() - self.started_at, 2)
        checkpoint = {
            "spent_s": spent_s,
            "finished": list(self.finished),
            "trials": dict(self.trials),
        }
        return {"gpu": self._gpu, "progress": progress, "checkpoint": checkpoint}


def _claim(connection: Connection, resolved: ResolvedJob, earlier: StoredJob | None) -> int:
    if earlier is None:
        job = add_job(connection, resolved.as_json())
        claim_job(connection, job)
        return job
    if not claim_job(connection, earlier.id, earlier.claims, earlier.state):
        raise TiletuneError(f"job {earlier.id} was just resumed or cancelled by another process")
    return earlier.id
