"""Launches a job with real failures over HTTP, cancels it while it times, and resumes it.

Meanwhile `tiletune tune` runs a size of three built-in kinds on the same GPU and database.
The browser tests use a copy of that database: see tests/dashboards/recorded.py.
"""

import argparse
import json
import subprocess
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx

from benchmarks import defective_gemm, served_job
from benchmarks.scratch import new_database, printing_failure
from benchmarks.served_job import Json, follow, launch, running_server, stored_rows

_KERNEL = Path(defective_gemm.__file__)
_SHAPE = "1024x1024x1024"
_DEADLINE_S = 1.5
_SOUND_CONFIGS = 72
_TIMED_BEFORE_CANCEL = 8
_STATUSES = {
    "one_wrong_element": "wrong_result",
    "write_past_output": "wrong_result",
    "illegal_address": "fault",
    "endless_loop": "timeout",
}
_BUILT_IN = [
    {"m": 64, "n": 768, "k": 2048, "kind": "experts", "experts": 32, "top_k": 4},
    {"m": 16, "n": 6144, "k": 4096, "kind": "mixed_input", "weights": "int4", "group_size": 128},
    {"m": 768, "n": 768, "k": 3072},
]


class Claims:
    """A claim that fails does not end the run, whose other results are still of use."""

    def __init__(self, seconds: float) -> None:
        self.started, self.seconds = time.monotonic(), seconds
        self.held = self.made = 0

    @property
    def seconds_left(self) -> float:
        return max(0, self.started + self.seconds - time.monotonic())

    def check(self, holds: object, claim: str) -> None:
        self.held, self.made = self.held + bool(holds), self.made + 1
        at = time.monotonic() - self.started
        print(f"{at:5.1f} s  {'yes' if holds else 'NO '}  {claim}", flush=True)

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        """An exception counts as a claim that failed."""
        self.made += 1
        with printing_failure(name):
            yield
            self.held += 1


def get(client: httpx.Client, path: str, **query: str | int) -> Json:
    found: Json = client.get(path, params=query).raise_for_status().json()
    return found


def cancel_and_resume(client: httpx.Client, job: int, db: Path, claims: Claims) -> None:
    def has_timed(seen: Json) -> bool:
        return bool(seen["counts"]["ok"] >= _TIMED_BEFORE_CANCEL)

    seen = follow(client, job, has_timed, claims.seconds_left)
    client.post(f"/api/jobs/{job}/cancel").raise_for_status()
    asked_at = time.monotonic()
    claims.check(seen["state"] == "running", f"it runs on {seen['gpu']}: {seen['counts']}")
    seen = follow(client, job, patience_s=claims.seconds_left)
    claims.check(
        seen["state"] == "cancelled" and 0 < seen["counts"]["ok"] < _SOUND_CONFIGS,
        f"it stopped {time.monotonic() - asked_at:.1f} s after the cancel, with "
        f"{seen['counts']['ok']} of {_SOUND_CONFIGS} sound configs timed: {seen['counts']}",
    )
    before = stored_rows(db, job)
    client.post(f"/api/jobs/{job}/resume").raise_for_status()
    seen = follow(client, job, patience_s=claims.seconds_left)
    after = stored_rows(db, job)
    claims.check(
        seen["state"] == "done" and seen["counts"]["ok"] == _SOUND_CONFIGS,
        f"resumed, it is {seen['state']} with every sound config timed: {seen['counts']}",
    )
    claims.check(before <= after, f"all {before.total()} rows from before the cancel are kept")
    claims.check(max(after.values()) == 1, f"none of its {after.total()} rows is there twice")


def check_failures(client: httpx.Client, job: int, claims: Claims) -> None:
    for status, count in Counter(
        map(_STATUSES.__getitem__, defective_gemm.PLANTED.values())
    ).items():
        failed = client.get("/api/failures", params={"job": job, "status": status}).json()
        claims.check(len(failed) == count, f"{len(failed)} of {count} planted are {status}")
        for each in failed:
            why, defect = get(client, f"/api/why/{each['config_id']}"), each["config"]["DEFECT"]
            claims.check(why["status"] == _STATUSES.get(defect), f"{defect}: {why['reason']}")
    best = get(client, "/api/best", shape=_SHAPE, kernel=_KERNEL.name)
    claims.check(best["config"]["DEFECT"] == "none", f"a sound config won: {best['config']}")


def check_winners(client: httpx.Client, claims: Claims) -> None:
    winners = client.get("/api/best").raise_for_status().json()
    claims.check(len(winners) == 1 + len(_BUILT_IN), f"{len(winners)} sizes have a winner")
    for each in winners:
        page = client.get(f"/configs/{each['config_id']}")
        claims.check(
            page.is_success and each["timed_in"] == "final",
            f"{each['problem']} has its page, and took {each['time_us']:.2f} µs in the "
            f"{each['timed_in']}; its baseline {each['cublas_us'] or 0:.2f}",
        )


@contextmanager
def tuning_built_in(db: Path, folder: Path, trials: int) -> Iterator["subprocess.Popen[bytes]"]:
    (sizes := folder / "sizes.json").write_text(json.dumps(_BUILT_IN))
    options = f"--shapes={sizes}", f"--trials={trials}", "--seed=0", "--allow-busy", f"--db={db}"
    with (
        (folder / "report").open("w+") as report,
        subprocess.Popen(
            [*served_job.COMMAND, "tune", *options], stdout=report, stderr=report
        ) as process,
    ):
        try:
            yield process
        finally:
            process.terminate()
            process.wait()
            report.seek(0)
            print(report.read(), flush=True)


def run(db: Path, folder: Path, trials: int, claims: Claims) -> None:
    # Each job would take the other's trials for another program's use of the GPU.
    with running_server(db, f"--kernel={_KERNEL}", "--allow-busy", "--cpus=5") as (client, server):
        asked = {"strategy": "exhaustive", "deadline": _DEADLINE_S}
        job = launch(client, kernel=_KERNEL.name, shape=_SHAPE, **asked)
        with tuning_built_in(db, folder, trials) as tuning:
            with claims.step("cancelling and resuming"):
                cancel_and_resume(client, job, db, claims)
            with claims.step("reading the failures"):
                check_failures(client, job, claims)
            with claims.step("tuning the built-in kinds"):
                claims.check(tuning.wait(claims.seconds_left) == 0, "`tiletune tune` has ended")
            # Whatever is late stops while the winners are read.
            tuning.terminate()
            client.post(f"/api/jobs/{job}/cancel")
            with claims.step("reading the winners"):
                check_winners(client, claims)
            server.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--db", type=Path, help="a new file, to keep (default: a temporary one)")
    parser.add_argument("--trials", type=int, default=16, help="of each built-in size")
    parser.add_argument("--seconds", type=float, default=300, help="stop both jobs after this")
    arguments = parser.parse_args()
    if arguments.db and arguments.db.exists():
        parser.error(f"{arguments.db} exists, and a job would not repeat its trials")
    claims = Claims(arguments.seconds)
    with new_database() as scratch:
        run(arguments.db or scratch, scratch.parent, arguments.trials, claims)
    claims.check(claims.held == claims.made, "every step ended, and every claim holds")
    raise SystemExit(claims.held != claims.made)


if __name__ == "__main__":
    main()
