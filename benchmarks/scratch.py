"""What the benchmarks share."""

import os
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tiletune.evaluator.workers import gpu_process
from tiletune.model.gpu import Gpu


@contextmanager
def new_database() -> Iterator[Path]:
    """The path of one that does not exist yet."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder, "tiletune.db")


@contextmanager
def alone_on(gpu: Gpu) -> Iterator[None]:
    """Keeps every job on this host off the GPU, as a job's own trials do."""
    descriptor = gpu_process.lock(gpu)
    try:
        yield
    finally:
        os.close(descriptor)


@contextmanager
def printing_failure(what: str) -> Iterator[None]:
    """Goes on after an exception, so that one failure does not lose a run's other figures."""
    try:
        yield
    except Exception:
        print(f"FAILED: {what}\n{traceback.format_exc(limit=-3)}", flush=True)


def run_command(*arguments: object) -> tuple[str, float]:
    """Its output, and the seconds that the whole process took."""
    command = [sys.executable, "-m", "tiletune", *map(str, arguments)]
    started = time.perf_counter()
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return output, time.perf_counter() - started
