"""Times questions to a store of MADE-UP outcomes, and a job's writes to it."""

import argparse
import random
import time
from collections.abc import Callable, Iterable
from functools import partial
from statistics import median

from sqlalchemy import func, select

import tiletune
from benchmarks.made_up_store import MODELS, SM90, STARTS, fill
from benchmarks.scratch import new_database
from tiletune.db.engine.database import Location, database_path, reading, writing
from tiletune.db.engine.transactions import transact
from tiletune.db.queries.jobs import count_jobs, read_jobs
from tiletune.db.queries.outcomes import Outcomes
from tiletune.db.records import Scope
from tiletune.db.schema import tables
from tiletune.db.writes.job_control import add_job, claim_job, end_job
from tiletune.db.writes.writer import JobWriter
from tiletune.model.gpu import Gpu
from tiletune.model.outcomes.outcome import RUN_FAILURE_STATUSES, Build, Status, Timing
from tiletune.model.problems.problem import Problem
from tiletune.results.failures.listing import stored_failures
from tiletune.results.winners import top_results

_QUESTIONS = 30
_TRIALS, _BATCH = 3200, 16


def report(what: str, calls: Iterable[Callable[[], object]], per: int = 1) -> None:
    """Of several calls, the first only warms the process. CPU time leaves out a server's."""
    times = []
    for call in calls:
        wall, cpu = time.perf_counter(), time.process_time()
        call()
        times.append((time.perf_counter() - wall, time.process_time() - cpu))
    walls, cpus = ([1000 * s / per for s in each] for each in zip(*times[1:] or times, strict=True))
    print(
        f"{what:44} median {median(walls):8.2f} ms   slowest {max(walls):8.2f}"
        f"   first {1000 * times[0][0] / per:8.2f}   CPU {median(cpus):8.2f}"
    )


def time_questions(db: Location) -> None:
    """Each is about another problem or config, so that none finds its answer kept."""
    draw = random.Random(1)
    with reading(db) as connection:
        outcomes, jobs = Outcomes(connection), count_jobs(connection)
        scopes = draw.choices([s for s in outcomes.scopes if s.gpu in MODELS], k=_QUESTIONS)
        timed = [draw.choice(list(outcomes.measurements([scope]))) for scope in scopes]
        failed = [next(outcomes.failures([scope], RUN_FAILURE_STATUSES)) for scope in scopes]
        rejections = stored_failures(outcomes, [scopes[0].for_any_problem], [Status.REJECTED])
        rejected = draw.choices(list(rejections), k=_QUESTIONS)
        ids = tables.measurements.c.config_id
        most_timed = select(ids).group_by(ids).order_by(func.count().desc()).limit(STARTS)
        starts = list(connection.scalars(most_timed))

    def at(scope: Scope) -> dict[str, object]:
        assert scope.problem and scope.gpu
        return {"shape": scope.problem.shape, "dtype": scope.problem.dtype, "gpu": scope.gpu.name}

    def winners() -> object:
        with reading(db) as connection:
            outcomes = Outcomes(connection)
            return top_results(outcomes, outcomes.scopes, 1, db)

    def page_of_jobs() -> object:
        with reading(db) as connection:
            return read_jobs(connection, limit=50)

    why, summary = partial(tiletune.why, db=db), partial(tiletune.failure_summary, db=db)
    report("best", (partial(tiletune.best, db=db, **at(scope)) for scope in scopes))
    report("why: a timing", (partial(why, m.config.id, **at(m.scope)) for m in timed))
    report("why: a failure", (partial(why, stored.config.id) for stored in failed))
    report("why: a rejection", (partial(why, stored.config.id) for stored in rejected))
    report("why: a config timed at every size", (partial(why, each) for each in starts))
    report("every size's best", [winners] * 4)
    report(f"jobs: all {jobs}", [partial(tiletune.jobs, db=db)] * 4)
    report("jobs: a page of 50", [page_of_jobs] * 4)
    report("failures --limit 50", [partial(tiletune.failures, limit=50, db=db)] * 4)
    report("failures --summary --job", (partial(summary, job=stored.job) for stored in failed[:6]))
    report("failures --summary --job, with rejections", [partial(summary, job=1)] * 3)


def time_writes(db: Location) -> None:
    gpu = Gpu("made up", MODELS[0], "sm90", 1, 1, "made up")
    problem = Problem.parse((8, 8, random.randrange(1, 2**30)), epilogue="bias")
    scope, version = Scope("sm90", problem.operation, problem, gpu.model), str(problem)
    configs = [SM90.config(cta_group=100 + n) for n in range(_TRIALS)]
    build, timing = Build("made up", 168, 0, 1024, "made up"), Timing(tuple(range(100, 121)))
    with writing(db) as engine:
        job = transact(engine, partial(add_job, request={"problems": [], "strategy": "made up"}))
        transact(engine, partial(claim_job, job=job))
        writer = JobWriter(engine, job, gpu, "made up")

        def trials(start: int) -> None:
            with writer.batch():
                for config in configs[start : start + _BATCH]:
                    writer.add_build(scope.for_any_problem, config, version, build)
                    writer.add_measurement(scope, config, version, timing)

        batches = (partial(trials, start) for start in range(0, _TRIALS, _BATCH))
        report(f"a build and a timing, in batches of {_BATCH}", batches, per=_BATCH)
        transact(engine, lambda connection: end_job(connection, job, 1, "done"))


def measure(db: Location, outcomes: int) -> None:
    with reading(db) as connection:
        requests = [job.request for job in read_jobs(connection)]
    if any(request.get("strategy") != "made up" for request in requests):
        raise SystemExit(f"{database_path(db)} holds real results: give an empty database")
    if not requests:
        report(f"making up {outcomes:,} outcomes", [partial(fill, db, outcomes)])
    time_questions(db)
    time_writes(db)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--db", help="empty, or filled by an earlier run (default: a new file)")
    parser.add_argument("--outcomes", type=int, default=1_000_000)
    arguments = parser.parse_args()
    with new_database() as scratch:
        measure(arguments.db or scratch, arguments.outcomes)


if __name__ == "__main__":
    main()
