"""Runs the server's jobs: oldest first, one at a time, each in a process of its own."""

import json
import logging
import os
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from threading import Event, Thread

from tiletune.dashboards.queue.launching import waiting_jobs, why_blocked
from tiletune.dashboards.service import Service
from tiletune.db.engine.database import reading, secret_location, writing
from tiletune.db.engine.transactions import transact
from tiletune.db.queries.job_queue import give_up_job
from tiletune.db.records import StoredJob
from tiletune.model.errors import TiletuneError
from tiletune.results.jobs import state_of

COMMAND = (sys.executable, "-m", "tiletune.dashboards.queue.job_process")
# How often one server starts a job that keeps exiting before its end.
MAX_STARTS = 3
# How often all servers together start a job whose driver was killed. Such a job may have taken its
# server down too.
MAX_CLAIMS = 10

_POLL_S = 0.5
_GRACE_S = 30
_LOG_TAIL_BYTES = 2000

log = logging.getLogger("tiletune.serve")


class Runner:
    def __init__(self, service: Service, command: Sequence[str] = COMMAND) -> None:
        self._service, self._command = service, command
        self._stopping = Event()
        self._starts: Counter[int] = Counter()
        self._last_exits: dict[int, str] = {}
        # How often each job had been claimed when it was last started.
        self._claims: dict[int, int] = {}

    @contextmanager
    def running(self) -> Iterator[None]:
        """Runs the queue in a thread.

        On exit the running job is interrupted, to be resumed later.
        """
        thread = Thread(target=self._work, name="jobs")
        thread.start()
        try:
            yield
        finally:
            self._stopping.set()
            thread.join()

    def _work(self) -> None:
        last_error = None
        while not self._stopping.wait(_POLL_S):
            try:
                self.step()
                last_error = None
            # The database may be unreachable for a while, and no error may stop the queue.
            except Exception as error:
                if last_error != (last_error := str(error)):
                    log.error(
                        "The queue waits: %s", error, exc_info=not isinstance(error, TiletuneError)
                    )

    def step(self) -> bool:
        """Runs or fails the next job. Returns False if there is none that can run now."""
        with reading(self._service.db) as connection:
            waiting = waiting_jobs(connection)
        self._forget_starts(waiting)
        # A running job belongs to another server, or to a killed one and is still stopping.
        if any(state_of(job) == "running" for job in waiting):
            return False
        job = next((job for job in waiting if not why_blocked(self._service, job)), None)
        if job is None:
            return False
        if self._starts[job.id] >= MAX_STARTS:
            self._give_up(job, self._starts[job.id], self._last_exits[job.id])
        elif job.state == "running" and job.claims >= MAX_CLAIMS:
            self._give_up(job, job.claims, "its driver was killed")
        else:
            log.info("Job %d starts.", job.id)
            self._last_exits[job.id] = self._run(job)
            self._starts[job.id] += 1
            self._claims[job.id] = job.claims
        return True

    def _forget_starts(self, waiting: Sequence[StoredJob]) -> None:
        """A job that a user stopped and resumed has not failed to start, so its count is reset."""
        retried = {
            job.id
            for job in waiting
            if job.state != "queued" or job.claims == self._claims.get(job.id)
        }
        for job in self._starts.keys() - retried:
            del self._starts[job]

    def _give_up(self, job: StoredJob, starts: int, last_exit: str) -> None:
        error = f"the server gave up after starting it {starts} times: {last_exit}"
        with writing(self._service.db) as engine:
            transact(engine, partial(give_up_job, seen=job, error=error))
        log.warning("Job %d failed: %s", job.id, error)
        del self._starts[job.id]

    def _run(self, job: StoredJob) -> str:
        """Runs the job's process, and describes how it ended."""
        with (
            tempfile.TemporaryFile() as errors,
            subprocess.Popen(
                # This server's options apply even to a job that was queued before a restart.
                [*self._command, str(job.id), json.dumps(self._service.workers)],
                env=self._environment(),
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                # Keep Ctrl-C from reaching the job directly. The server stops it, once.
                start_new_session=True,
            ) as child,
        ):
            status = self._wait_for(child)
            errors.seek(max(0, errors.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
            lines = errors.read().decode(errors="replace").strip().splitlines()
        ending = f"signal {-status}" if status < 0 else f"status {status}"
        detail = f" ({lines[-1].removeprefix('error: ')})" if status > 0 and lines else ""
        log.info("The process of job %d ended with %s%s.", job.id, ending, detail)
        return f"its process ended with {ending}{detail}"

    def _wait_for(self, child: "subprocess.Popen[bytes]") -> int:
        while child.poll() is None and not self._stopping.wait(_POLL_S / 10):
            pass
        child.terminate()
        with suppress(subprocess.TimeoutExpired):
            child.wait(_GRACE_S)
        # Kill the process group: the driver if it is stuck, and any children that it left.
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        return child.wait()

    def _environment(self) -> dict[str, str]:
        """Passes the database here, since a command line would show a URL's password."""
        environment = {name: v for name, v in os.environ.items() if name != "TILETUNE_TOKEN"}
        return environment | {"TILETUNE_DB": secret_location(self._service.db)}
