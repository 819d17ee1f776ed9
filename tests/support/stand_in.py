"""A STAND-IN for the GPU. It runs no kernel, and its times are made up.

The rest of the job is real: Ray workers, NVRTC, Optuna and the store.
"""

import os
import signal
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from zlib import crc32

from tiletune.evaluator.workers import cluster
from tiletune.kernels.family import Family
from tiletune.kernels.knobs import choice_knob, count_knob
from tiletune.model.gpu import Conditions, Gpu, GpuModel
from tiletune.model.kernels.description import Description
from tiletune.model.kernels.kernel import ExplicitLaunch, Launch, SourceKernel
from tiletune.model.kernels.python_kernel import PythonLaunch
from tiletune.model.outcomes.outcome import Failure, Final, Status, Timing

STAND_IN = Gpu(
    "stand-in-0", GpuModel("Stand-in GPU", 4, 4000, 1000), "sm90", 8 * 1024**3, 1024**2, "no driver"
)
CUBLAS_US = 20.0
CLOCK_MHZ, POWER_LIMIT_W = 1234, 56
# As on a real card, a final runs slower than the search.
FINAL_SLOWDOWN = 1.5
BACK_TO_BACK = 0.75

ACTS = (
    "sound",
    "fault",
    "hang",
    "hang_once",
    "die",
    "die_once",
    "wrong",
    "wrong_in_final",
    "refused",
    "zero_time",
    "bad_source",
    "slow",
)


class ScriptedFamily(Family):
    """The entry's name tells the stand-in how to act, and how long to say that it took."""

    name = "scripted"
    archs = ("sm90",)
    knobs = (
        choice_knob("act", "what the stand-in does", "sound", ACTS),
        count_knob("time", "the made-up time", 10, (10,)),
    )

    def __init__(self, edition=0):
        self.edition = edition

    def describe(self, config, arch, operation):
        return Description()

    def kernel(self, config, arch, operation):
        entry = f"{config.knobs['act']}_{config.knobs['time']}"
        body = "undeclared" if config.knobs["act"] == "bad_source" else self.edition
        source = f'extern "C" __global__ void {entry}(int* out) {{ *out = {body}; }}'
        return SourceKernel(source, Launch(entry, (), 32, (1, 1)))


class StandInBench:
    def __init__(self, gpu, folder, cublas_us=CUBLAS_US):
        self.gpu, self.folder, self.cublas_us = gpu, Path(folder), cublas_us
        self.context_is_dead = False
        self.first_seed = self.shape = None

    def prepare(self, problem, seed):
        if (self.folder / "broken").exists() or (self.folder / f"unfit-{problem.shape}").exists():
            raise RuntimeError("out of memory")
        self.first_seed = self.first_seed or seed
        self.seed, self.shape = seed, problem.shape
        return CUBLAS_US

    def evaluate(self, runnable, best_us):
        if (self.folder / f"sick-{self.gpu.uuid}").exists():
            return Failure(Status.WRONG_RESULT, "wrong-values", "A bit has flipped.", "mend it")
        act, time_us = _script(runnable)
        started = time.monotonic()
        if act == "slow":
            time.sleep(2 if (self.folder / "crawl").exists() else 0.1)
        with (self.folder / "runs").open("a") as runs:
            print(self.gpu.uuid, self.seed, act, started, time.monotonic(), os.getpid(), file=runs)
        if act == "fault" or self.context_is_dead:
            self.context_is_dead = True
            return Failure(Status.FAULT, "cudaErrorIllegalAddress", "It crashed.", "mend it")
        if act.endswith("_once") and not (self.folder / act).exists():
            (self.folder / act).touch()
            act = act.removesuffix("_once")
        if act == "hang":
            time.sleep(3600)
        if act == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if (self.folder / f"wrong-in-final-{runnable.config_id}").exists():
            act = "wrong_in_final"
        if (self.folder / f"wrong-at-{self.shape}-{runnable.config_id}").exists():
            act = "wrong"
        if act == "wrong" or (act == "wrong_in_final" and self.seed != self.first_seed):
            return Failure(Status.WRONG_RESULT, "wrong-values", "D[0, 0] is [red]wrong.", "mend it")
        if act == "refused":
            return Failure(Status.LAUNCH_ERROR, "CUDA_ERROR_INVALID_VALUE", "Refused.", "mend it")
        return Timing((0.0 if act == "zero_time" else time_us,) * 5)

    def recheck(self, runnable):
        return self.evaluate(runnable, None)

    def final(self, candidates, back_to_back=True, read_watts=None):
        if (self.folder / "no-final").exists():
            raise RuntimeError("CUBLAS_STATUS_ALLOC_FAILED")
        (self.folder / "skip-first-round").write_text(
            " ".join(e.config_id for e in candidates if e.skips_first_round)
        )

        def timing(us):
            # The slower a kernel is, the less energy it is said to need.
            energy_j = read_watts() / us / 1e3 if read_watts else None
            plain_us = BACK_TO_BACK * us if back_to_back else None
            return Timing((us,) * 21, back_to_back_us=plain_us, energy_j=energy_j)

        timings = {e.config_id: timing(FINAL_SLOWDOWN * _script(e)[1]) for e in candidates}
        return Final(timing(self.cublas_us), timings)


class StandInMonitor:
    def __init__(self, gpu, folder):
        self.gpu, self.folder = gpu, Path(folder)

    def conditions(self):
        return Conditions(self.gpu.uuid, self.gpu.driver, CLOCK_MHZ, POWER_LIMIT_W)

    def counts_energy(self):
        return not (self.folder / "no-energy-counter").exists()

    def mean_watts(self):
        return POWER_LIMIT_W

    def stays_busy(self):
        return (self.folder / f"busy-{self.gpu.uuid}").exists()


def _script(runnable):
    if isinstance(runnable.launch, PythonLaunch):
        # It is said to be the faster, the larger its whole-number knobs are.
        return "sound", 1e4 / sum(v for v in runnable.launch.knobs.values() if isinstance(v, int))
    if isinstance(runnable.launch, ExplicitLaunch):
        return ACTS[runnable.launch.threads - 1], float(runnable.launch.ctas)
    act, _, time_us = runnable.launch.entry.rpartition("_")
    # A built-in kernel is said to be the faster, the more shared memory it takes.
    return (act, float(time_us)) if act in ACTS else ("sound", 1e7 / runnable.launch.shared_bytes)


def install(patch, folder, count=1, cublas_us=CUBLAS_US):
    """Makes jobs in this process find `count` stand-ins, which log their runs in `folder`."""
    gpus = [replace(STAND_IN, uuid=uuid_of(folder, index)) for index in range(count)]
    patch.setattr("tiletune.search.job.spec.target.find_gpus", lambda devices: gpus)
    patch.setattr(cluster, "_visitor", partial(_visitor_that_finds_stand_ins, cluster._visitor()))
    patch.setattr(
        "tiletune.search.job.workers.open_cupy_bench",
        lambda gpu, *_: StandInBench(gpu, folder, cublas_us),
    )
    patch.setattr("tiletune.search.job.workers.slow_imports", lambda *_: ())
    patch.setattr("tiletune.search.job.workers.Monitor", lambda gpu: StandInMonitor(gpu, folder))


def uuid_of(folder, index):
    """Tests that run side by side must not share a GPU's lock."""
    return f"stand-in-{crc32(bytes(Path(folder))) % 256}-{index}"


def _visitor_that_finds_stand_ins(visit):
    def visit_with_stand_ins(wanted, declared_gpus):
        import ray

        node = ray.get_runtime_context().get_node_id()
        resources = next(each["Resources"] for each in ray.nodes() if each["NodeID"] == node)
        names = [name.removeprefix("model ") for name in resources if name.startswith("model ")]
        # The other model, if the node has one, is its first card.
        models = [replace(STAND_IN.model, name=name) for name in names]
        models += [STAND_IN.model] * (declared_gpus - len(models))
        found = [
            replace(STAND_IN, uuid=f"stand-in-{node[:8]}-{index}", model=model)
            for index, model in enumerate(models)
        ]
        cluster.find_gpus = lambda: found
        return visit(os.environ.get("DRIVER_SEEMS_TO_HAVE", wanted), declared_gpus)

    return visit_with_stand_ins


def runs_in(folder):
    """Each evaluation so far: GPU, seed, act, start, end and process id."""
    log = Path(folder, "runs")
    return [line.split() for line in log.read_text().splitlines()] if log.exists() else []
