"""Drives one job from start to end. The driver is the job's only writer."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

from sqlalchemy.exc import SQLAlchemyError

from tiletune.cuda.compiling.binary_cache import BinaryCache
from tiletune.db.engine.database import Location, database_path, reading, writing
from tiletune.db.queries.jobs import read_jobs
from tiletune.db.records import StoredJob
from tiletune.db.writes.writer import JobWriter
from tiletune.evaluator.backends import backend_named
from tiletune.evaluator.workers.remote import StoppedError
from tiletune.model.errors import TiletuneError
from tiletune.model.garbage import collecting_seldom
from tiletune.results.reproduce import command
from tiletune.search.job.all_sizes import has_nothing_to_run, search_all_sizes
from tiletune.search.job.budgets.forecast import overrun
from tiletune.search.job.head_start import Screens, take_head_start
from tiletune.search.job.progress.heartbeat import Heartbeat
from tiletune.search.job.progress.interrupt import Interrupt
from tiletune.search.job.progress.report import JobReport, Progress, totals_of
from tiletune.search.job.progress.tracker import Board
from tiletune.search.job.running_job import RunningJob
from tiletune.search.job.spec.resolved_job import ResolvedJob
from tiletune.search.job.workers import workers_for
from tiletune.search.strategies.study import quiet_optuna

Work = Callable[[RunningJob], None]

# A job keeps its trials, and scanning them for garbage would take a fifth of its time.
_YOUNG_COLLECTIONS_PER_FULL = 500


@collecting_seldom(generation=2, threshold=_YOUNG_COLLECTIONS_PER_FULL)
def run_job(
    resolved: ResolvedJob,
    db: Location,
    on_progress: Callable[[Progress], None] | None,
    work: Work = search_all_sizes,
    earlier: StoredJob | None = None,
) -> JobReport:
    binaries = BinaryCache.from_environment()
    kernel = resolved.default_kernel
    compiler = backend_named(kernel.backend).compiler(kernel)
    parts: list[RunningJob] = []
    notes, searches, screens = list(resolved.notes), work is search_all_sizes, Screens()

    def while_ray_starts() -> None:
        if searches:
            take_head_start(resolved, screens)

    with Interrupt() as interrupt, writing(db, interrupt.is_patient) as engine, quiet_optuna():
        heartbeat = Heartbeat(engine, resolved, earlier)

        def report_progress(progress: Progress) -> None:
            heartbeat.progress = progress
            if on_progress:
                on_progress(progress)

        board = Board(
            list(resolved.sizes), report_progress, overrun(resolved, len(heartbeat.finished))
        )
        try:
            board.publish()
            with heartbeat.beating(interrupt.request), ExitStack() as cleanup:
                only_rules = searches and has_nothing_to_run(resolved, interrupt)
                workers = workers_for(
                    resolved, binaries, interrupt, board.publish, only_rules, while_ray_starts
                )
                pool, per_model = cleanup.enter_context(workers)
                heartbeat.runs_on(_gpu_names(per_model))
                for each in per_model:
                    gpu = next(iter(each.target.gpus), None)
                    writer = JobWriter(engine, heartbeat.job, gpu, compiler)
                    shared = pool, interrupt, heartbeat
                    parts.append(RunningJob(each, db, writer, *shared, board.add(), screens))
                try:
                    _side_by_side(work, parts)
                finally:
                    notes += pool.notes
        except Exception as error:
            # After Ctrl-C, errors are expected: the signal also reaches workers that are starting.
            if not interrupt.requested and not isinstance(error, StoppedError):
                # If the database is what failed, this write fails too and the job shows as
                # interrupted.
                with suppress(SQLAlchemyError, TiletuneError):
                    interrupt.request()
                    heartbeat.end("failed", str(error))
                raise
        stopped = "cancelled" if heartbeat.is_cancelled else "interrupted"
        state = stopped if interrupt.requested else "done"
        heartbeat.end(state)
        with reading(db, interrupt.is_patient) as connection:
            stored = read_jobs(connection, heartbeat.job)
        if not stored:
            raise TiletuneError(f"{database_path(db)} was deleted while job {heartbeat.job} ran")
        results = [result for part in parts for result in part.report_sizes()]

    per_model = [part.resolved for part in parts] or [resolved]
    notes += [note for each in per_model for note in each.target.all_notes(has_run=True)]
    notes += [note for part in parts for note in part.notes]
    if state == "interrupted" and resolved.stored_spec:
        notes.append(f"`{command(db, 'resume', heartbeat.job)}` runs the rest.")
    return JobReport(
        job=heartbeat.job,
        state=state,
        counts=stored[0].counts,
        arch="; ".join(dict.fromkeys(each.target.arch for each in per_model)),
        gpu=_gpu_names(per_model),
        seed=resolved.seed,
        seconds=round(time.monotonic() - heartbeat.started_at, 2),
        results=results,
        totals=totals_of(results),
        ranges=[layer for part in parts for layer in part.ranges],
        notes=list(dict.fromkeys(notes)),
    )


def _side_by_side(work: Work, parts: Sequence[RunningJob]) -> None:
    """Runs the part for each GPU model in a thread. If one fails, the others still finish."""
    first, *others = parts
    with ThreadPoolExecutor(max(1, len(others))) as threads:
        running = [threads.submit(work, part) for part in others]
        work(first)
        for future in running:
            future.result()


def _gpu_names(per_model: Sequence[ResolvedJob]) -> str | None:
    return "; ".join(each.target.model.name for each in per_model if each.target.model) or None
