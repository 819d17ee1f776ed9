"""What rejections cost: a job's database, `why` as a command, and stopping a job on a wide space.

The jobs run on the tests' STAND-IN GPU, with the real rules, compiler, workers and store.
The job of ten sizes compiles an empty kernel for each config.
"""

import argparse
import os
import runpy
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from statistics import median
from unittest import mock

import tiletune
from benchmarks.scratch import new_database, run_command
from tiletune.kernels import FAMILIES
from tiletune.model.kernels.config import Config
from tiletune.model.kernels.kernel import Launch, SourceKernel

_ROOT = Path(__file__).parents[1]
_SIZES = (_ROOT / "benchmarks" / "suite.csv").read_text().splitlines()[:11]
_DEFAULT = ["--shape", "4096x4096x4096"]
# Ten times the default space: 1,351,680 configs.
_WIDE = [*_DEFAULT, "--set", "prefetch=0,1,2,4,8", "--set", "l2_policy=normal,evict_first"]


def run_on_stand_in(has_empty_kernels: bool) -> None:
    """The body of a job's process. Empty kernels store the same rows, and compile far sooner."""

    def empty_kernel(_family: object, config: Config, *_: object) -> SourceKernel:
        # The stand-in reads its made-up time from the name.
        entry = f"sound_{100 + int(config.id[:2], 16)}"
        source = f'extern "C" __global__ void {entry}(long* out) {{ *out = 0x{config.id}; }}'
        return SourceKernel(source, Launch(entry, (), 32, (1, 1)))

    if has_empty_kernels:
        mock.patch.object(type(FAMILIES["sm90"]), "kernel", empty_kernel).start()
    runpy.run_module("tests.support.stand_in_cli", run_name="__main__")


def start_job(db: Path, *options: str, has_empty_kernels: bool = False) -> subprocess.Popen[bytes]:
    code = f"from benchmarks.rejections import *; run_on_stand_in({has_empty_kernels})"
    return subprocess.Popen(
        [sys.executable, "-c", code, "tune", *options, "--db", str(db)],
        cwd=db.parent,
        env=os.environ | {"PYTHONPATH": str(_ROOT)},
        stdout=subprocess.DEVNULL,
    )


def bytes_of(db: Path) -> int:
    """With its write-ahead log."""
    total = 0
    for path in db.parent.glob(f"{db.name}*"):
        with suppress(FileNotFoundError):
            total += path.stat().st_size
    return total


def measure_job(title: str, db: Path, job: subprocess.Popen[bytes]) -> None:
    peak = 0
    while job.poll() is None:
        peak = max(peak, bytes_of(db))
        time.sleep(0.02)
    counts = {status: n for status, n in tiletune.jobs(db=db)[0].counts.items() if n}
    print(f"{title}: {bytes_of(db):,} B, at most {peak:,} B while it ran; {counts}", flush=True)


def time_why(db: Path) -> None:
    rejected = tiletune.failures(status="rejected", limit=10_000, db=db)[::1000]
    seconds = [run_command("why", each.config_id, "--db", db)[1] for each in rejected]
    print(f"  why: median {median(seconds):.2f} s, slowest {max(seconds):.2f} s", flush=True)


def time_stop(title: str, after_s: float, has_rejections: bool) -> None:
    """It is stopped so long after it has started, or after it has stored its rejections."""
    with new_database() as db:
        job = start_job(db, *_WIDE)
        while not any(j.counts["rejected"] or not has_rejections for j in tiletune.jobs(db=db)):
            assert job.poll() is None
            time.sleep(0.2)
        time.sleep(after_s)
        started = time.perf_counter()
        job.send_signal(signal.SIGTERM)
        job.wait()
        seconds, (stopped,) = time.perf_counter() - started, tiletune.jobs(db=db)
        print(f"SIGTERM {title}: {stopped.state} after {seconds:.1f} s, with {bytes_of(db):,} B")
        if has_rejections and not after_s:
            time_why(db)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["default", "ten", "stop"])
    part = parser.parse_args().part
    with new_database() as db:
        if part == "default":
            measure_job("A default job", db, start_job(db, *_DEFAULT))
            time_why(db)
        elif part == "ten":
            (sizes := db.with_name("sizes.csv")).write_text("\n".join(_SIZES))
            measure_job(
                "Ten sizes", db, start_job(db, "--shapes", str(sizes), has_empty_kernels=True)
            )
        else:
            time_stop("while Ray starts", 1, has_rejections=False)
            time_stop("while the rules run", 20, has_rejections=False)
            for after_s in (0, 5):
                time_stop(f"{after_s} s into the search", after_s, has_rejections=True)


if __name__ == "__main__":
    main()
