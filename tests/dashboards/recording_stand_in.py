"""Runs `benchmarks.cancelled_job` on the STAND-IN GPU, which fails where a defect is planted.

Usage: python -m tests.dashboards.recording_stand_in [the benchmark's options]
"""

import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from zlib import crc32

import pytest

from benchmarks import cancelled_job, defective_gemm, served_job
from tests.support import stand_in
from tiletune.cli.app import main
from tiletune.dashboards import server
from tiletune.dashboards.queue import job_process
from tiletune.kernels.user.loading import load_family
from tiletune.model.kernel import Launch

_ACTS = {"illegal_address": "fault", "endless_loop": "hang"}
# Long enough for a cancellation to arrive before the last trial.
_TRIAL_S = 0.04


class PlantedBench(stand_in.StandInBench):
    def __init__(self, gpu, folder, acts):
        super().__init__(gpu, folder)
        self.acts = acts

    def evaluate(self, runnable, best_us):
        time.sleep(_TRIAL_S)
        return super().evaluate(self._scripted(runnable), best_us)

    def final(self, candidates, *options):
        return super().final(list(map(self._scripted, candidates)), *options)

    def _scripted(self, runnable):
        time_us = 100 + crc32(runnable.config_id.encode()) % 1000 / 10
        entry = f"{self.acts.get(runnable.config_id, 'sound')}_{time_us}"
        return replace(runnable, launch=Launch(entry, (), 32, (1, 1)))


def install(folder):
    family = load_family(defective_gemm.__file__)
    names = [knob.name for knob in family.knobs]
    acts = {}
    for values, defect in defective_gemm.PLANTED.items():
        config = family.config(**dict(zip(names, [*values, defect], strict=True)))
        acts[config.id] = _ACTS.get(defect, "wrong")
    stand_in.install(patch := pytest.MonkeyPatch(), folder)
    patch.setattr(
        "tiletune.search.job.workers.open_cupy_bench",
        lambda gpu, *_: PlantedBench(gpu, folder, acts),
    )


if __name__ == "__main__":
    served_job.COMMAND = (sys.executable, "-m", __spec__.name)
    server.Runner = partial(server.Runner, command=[*served_job.COMMAND, "job"])
    with tempfile.TemporaryDirectory() as logs:
        install(logs)
        match sys.argv[1:]:
            case ["job", *arguments]:
                job_process.main(*arguments)
            case ["serve" | "tune", *_]:
                main()
            case _:
                cancelled_job.main()
