"""Times every page of a real server over MADE-UP outcomes, and reads them during a real job."""

import argparse
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from threading import Event

import httpx
import psutil

from benchmarks.made_up_store import fill
from benchmarks.scratch import new_database
from benchmarks.served_job import follow, launch, running_server, tried
from tests.dashboards.chromium import open_chromium, open_page
from tiletune.db.engine.database import Location, database_path, reading
from tiletune.db.queries.jobs import read_jobs
from tiletune.db.queries.outcomes import Outcomes
from tiletune.model.outcomes.outcome import RUN_FAILURE_STATUSES, Status
from tiletune.results.failures.listing import stored_failures

_LOADS = 5
_CLIENTS = 20


def choose_pages(db: Location) -> dict[str, list[str]]:
    """Where a page has a subject, each load has another."""
    draw = random.Random(0)
    with reading(db) as connection:
        outcomes = Outcomes(connection)
        scopes = draw.choices([scope for scope in outcomes.scopes if scope.gpu], k=_LOADS)
        numbers = [outcomes.scope_list.ids[scope] for scope in scopes]
        timed = [draw.choice(list(outcomes.measurements([scope]))) for scope in scopes]
        failed = [next(outcomes.failures([scope], RUN_FAILURE_STATUSES)) for scope in scopes]
        rejections = stored_failures(outcomes, [scopes[0].for_any_problem], [Status.REJECTED])
        rejected = [next(rejections) for _ in scopes]
    fixed = {
        "jobs": "/",
        "a job, with its rejections": "/jobs/1",
        "the launch form": "/launch",
        "best configs": "/best",
        "best configs, sorted": "/best?sort=vs_cublas&order=descending",
        "best configs, by energy": "/best?objective=energy",
        "best configs, a size never tuned": "/best?shape=1000x1000x1000",
        "failures": "/failures",
        "failures of one cause": "/failures?status=rejected&cause=made-up-rule-3",
        "failures, searched": "/failures?search=reason+17",
        "failures, by knobs": "/failures?knobs=stages=3,4;tile_n=128",
        "failures, far down": "/failures?offset=100000",
        "the API's page": "/docs",
        "API: jobs": "/api/jobs",
        "API: every size's best": "/api/best",
        "API: failures": "/api/failures",
    }
    return {
        **{name: [path] * _LOADS for name, path in fixed.items()},
        "a job": [f"/jobs/{stored.job}" for stored in timed],
        "a job's failures of one cause": [
            f"/failures?job={each.job}&status={each.failure.status}&cause={each.failure.cause}"
            for each in failed
        ],
        "best configs, one size": [f"/best?shape={scope.problem.shape}" for scope in scopes],
        "a problem": [f"/problems/{number}" for number in numbers],
        "a config: timed": [
            f"/configs/{each.config.id}?problem={number}"
            for each, number in zip(timed, numbers, strict=True)
        ],
        "a config: by its id alone": [f"/configs/{each.config.id}" for each in timed],
        "two configs": [
            f"/compare?first={one.config.id}&second={other.config.id}"
            for one, other in zip(timed, failed, strict=True)
        ],
        "a config: failed": [f"/configs/{stored.config.id}" for stored in failed],
        "a config: rejected": [f"/configs/{stored.config.id}" for stored in rejected],
    }


def time_responses(client: httpx.Client, pid: int, pages: dict[str, list[str]]) -> None:
    """The first load of a page is the first that this server has had of it."""
    server = psutil.Process(pid)
    print(f"{'ms, to the last byte':34}{'first':>8}{'median':>8}{'slowest':>8}{'most CPU':>10}")
    for name, paths in pages.items():
        walls, cpus = [], []
        for path in paths:
            wall, cpu = time.perf_counter(), sum(server.cpu_times()[:2])
            client.get(path).raise_for_status()
            walls.append(1000 * (time.perf_counter() - wall))
            cpus.append(1000 * (sum(server.cpu_times()[:2]) - cpu))
        print(f"{name:34}{walls[0]:8.0f}{median(walls):8.0f}{max(walls):8.0f}{max(cpus):10.0f}")


def time_in_chromium(client: httpx.Client, pages: dict[str, list[str]]) -> None:
    print(f"{'ms, until it is painted':34}{'first':>8}{'median':>8}{'slowest':>8}")
    with open_chromium() as driver:
        # Chromium's own start is no part of a page's time. Its cache is still empty.
        open_page(driver, "data:text/html,<p>tiletune")
        for name, paths in pages.items():
            if not name.startswith("API"):
                times = [open_page(driver, str(client.base_url.join(path))) for path in paths]
                print(f"{name:34}{times[0]:8.0f}{median(times):8.0f}{max(times):8.0f}")


def read_during_a_job(client: httpx.Client, pages: dict[str, list[str]], trials: int) -> None:
    # A type that the made-up outcomes do not have, so that the job has all to write anew.
    number = launch(client, shape="4096x4096x4096", dtype="e4m3", trials=trials, seed=0)
    paths = [path for listed in pages.values() for path in listed] + [f"/jobs/{number}"] * _LOADS
    has_ended = Event()

    def read(seed: int) -> list[tuple[object, float]]:
        draw, answers = random.Random(seed), []
        while not has_ended.is_set():
            started = time.perf_counter()
            try:
                status: object = client.get(draw.choice(paths)).status_code
            except httpx.HTTPError as error:
                status = type(error).__name__
            answers.append((status, time.perf_counter() - started))
        return answers

    print(f"\n{_CLIENTS} clients, each asking for page after page:")
    with ThreadPoolExecutor(_CLIENTS) as clients:
        reading_clients = clients.map(read, range(_CLIENTS))
        try:
            job = follow(client, number)
        finally:
            has_ended.set()
        statuses, seconds = zip(*(each for own in reading_clients for each in own), strict=True)
    print(f"The job is {job['state']} after {job['seconds']} s, on {job['gpu'] or 'no GPU'}:")
    print(f"{tried(job)} trials and {job['counts']['rejected']:,} rejections.")
    print(f"Answers by status: {dict(Counter(statuses))}; median {median(seconds):.2f} s.")
    if set(statuses) != {httpx.codes.OK} or job["state"] != "done":
        raise SystemExit(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--db", help="empty, or filled by an earlier run (default: a new file)")
    parser.add_argument("--outcomes", type=int, default=1_000_000)
    parser.add_argument("--trials", type=int, default=16, help="of the job; 0 runs none")
    parser.add_argument("--browser", action="store_true", help="also load the pages in Chromium")
    arguments = parser.parse_args()
    with new_database() as scratch:
        db = arguments.db or scratch
        with reading(db) as connection:
            jobs = read_jobs(connection)
        if not jobs:
            fill(db, arguments.outcomes)
        elif jobs[-1].request.get("strategy") != "made up":
            raise SystemExit(f"{database_path(db)} holds real results: give an empty database")
        pages = choose_pages(db)
        if arguments.browser:
            # A server of its own, so that the first loads are the first here too.
            with running_server(db) as (client, _):
                time_in_chromium(client, pages)
        started = time.perf_counter()
        with running_server(db) as (client, server):
            print(f"\nThe server took {time.perf_counter() - started:.1f} s to start.")
            time_responses(client, server.pid, pages)
            if arguments.trials:
                read_during_a_job(client, pages, arguments.trials)


if __name__ == "__main__":
    main()
