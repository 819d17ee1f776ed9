"""Launches real jobs over HTTP: one is followed to its end, and another is killed and resumed.

Without a GPU the jobs stop at compiling, and the run says so.
"""

import argparse
import os
import secrets
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx
from sqlalchemy import select

from benchmarks.scratch import new_database, run_command
from tiletune.db.engine.database import Location, reading, secret_location
from tiletune.db.schema import tables
from tiletune.results.jobs import find_job

Json = dict[str, Any]

COMMAND = (sys.executable, "-m", "tiletune")

_POLL_S = 0.2
_PATIENCE_S = 300


@contextmanager
def running_server(
    db: Location, *options: str
) -> Iterator[tuple[httpx.Client, "subprocess.Popen[str]"]]:
    """On loopback. The client sends the token."""
    token = secrets.token_hex(16)
    environment = os.environ | {"TILETUNE_TOKEN": token, "TILETUNE_DB": secret_location(db)}
    command = [*COMMAND, "serve", "--port", "0", *options]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            if not (line := server.stdout.readline()):
                raise SystemExit("the server did not start")
            headers = {"authorization": f"Bearer {token}"}
            with httpx.Client(
                base_url=line.split()[-1], headers=headers, timeout=120, trust_env=False
            ) as client:
                yield client, server
        finally:
            server.terminate()


def launch(client: httpx.Client, **job: object) -> int:
    return int(client.post("/api/jobs", json=job).raise_for_status().json()["job"])


def has_ended(job: Json) -> bool:
    return job["state"] in ("done", "failed", "cancelled")


def follow(
    client: httpx.Client,
    number: int,
    until: Callable[[Json], bool] = has_ended,
    patience_s: float = _PATIENCE_S,
) -> Json:
    seen, give_up = None, time.monotonic() + patience_s
    while time.monotonic() < give_up:
        job: Json = client.get(f"/api/jobs/{number}").raise_for_status().json()
        if seen != (seen := (job["state"], (job["progress"] or {}).get("stage"))):
            print(f"  job {number}: {', '.join(filter(None, seen))}", flush=True)
        if until(job) or has_ended(job):
            return job
        time.sleep(_POLL_S)
    raise TimeoutError(f"job {number} did not get there in {patience_s:.0f} s")


def tried(job: Json) -> int:
    """On a GPU, `compiled` is a config that was waiting for its trial when the driver died."""
    no_trials = ("rejected", "compiled") if job["gpu"] else ("rejected",)
    return int(sum(count for status, count in job["counts"].items() if status not in no_trials))


def stored_rows(db: Location, job: int) -> Counter[tuple[object, ...]]:
    with reading(db) as connection:
        return Counter(
            (table.name, *row)
            for table in (tables.builds, tables.failures, tables.measurements)
            for row in connection.execute(
                select(*table.c["scope_id", "config_id"]).filter_by(job_id=job)
            )
        )


def require(holds: bool, claim: str) -> None:
    print(f"{'yes' if holds else 'NO '}  {claim}", flush=True)
    if not holds:
        raise SystemExit(1)


def follow_and_query(client: httpx.Client, shape: str, trials: int) -> None:
    started = time.monotonic()
    job = follow(client, launch(client, shape=shape, trials=trials, seed=0))
    seconds = time.monotonic() - started
    print(f"On {job['gpu'] or 'no GPU'}, in {seconds:.1f} s from the POST: {job['counts']}")
    require(job["state"] == "done" and tried(job) == trials, f"it is done, {tried(job)} tried")
    asked = {"job": job["job"], "limit": 1}
    (failure,) = client.get("/api/failures", params=asked).raise_for_status().json()
    why = client.get(f"/api/why/{failure['config_id']}").raise_for_status().json()
    require(why["reason"] == failure["reason"], f"a failure leads to its why: {why['cause']}")
    if not job["gpu"]:
        print("Nothing was timed, so /api/best was not asked.")
        return
    best = client.get("/api/best", params={"shape": shape}).raise_for_status().json()
    require(
        best["match"] == "measured",
        f"{best['config_id']} is best: {best['time_us']:.2f} µs, cuBLAS {best['cublas_us']:.2f}",
    )


def kill_and_resume(db: Path, shape: str, trials: int) -> None:
    """The server goes first, or it would take the job up again by itself."""
    with running_server(db) as (client, server):
        number = launch(client, shape=shape, trials=trials, seed=1)
        job = follow(client, number, lambda job: tried(job) >= trials // 3)
        require(job["state"] == "running", f"job {number} still runs after {tried(job)} trials")
        server.send_signal(signal.SIGSTOP)
        pid = find_job(number, db).pid
        assert pid
        os.kill(pid, signal.SIGKILL)
        server.kill()
    before = stored_rows(db, number)
    run_command("resume", number, "--db", db)
    after = stored_rows(db, number)
    with running_server(db) as (client, _):
        job = follow(client, number)
    print(f"After `tiletune resume`: {job['counts']}")
    require(job["state"] == "done" and tried(job) == trials, f"it is done, {tried(job)} tried")
    require(before <= after, f"all {before.total():,} rows from before kill -9 are still there")
    require(max(after.values()) == 1, f"none of its {after.total():,} rows is there twice")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs=2, default=["4096x4096x4096", "16x6144x4096"])
    parser.add_argument("--trials", type=int, default=96)
    parser.add_argument("--db", type=Path, help="a new file, to keep (default: a temporary one)")
    arguments = parser.parse_args()
    with new_database() as scratch:
        db = arguments.db or scratch
        # With its binaries at hand, a short job would end before it could be killed.
        os.environ["TILETUNE_CACHE"] = str(scratch.with_name("binaries"))
        with running_server(db) as (client, _):
            follow_and_query(client, arguments.shapes[0], arguments.trials)
        kill_and_resume(db, arguments.shapes[1], arguments.trials)


if __name__ == "__main__":
    main()
