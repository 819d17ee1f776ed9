"""The Ray actor that runs kernels. Its process has one GPU, and one bench on it."""

import fcntl
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import psutil

from tiletune.cuda.compiling.binary_cache import BinaryCache
from tiletune.cuda.monitor import Monitor
from tiletune.evaluator.backends import backend_named
from tiletune.evaluator.backends.backend import Runnable
from tiletune.evaluator.bench.interface import Bench
from tiletune.evaluator.known_good import run_known_good
from tiletune.evaluator.sanitizer import run_under_memcheck
from tiletune.evaluator.workers.remote import while_quick
from tiletune.model.gpu import Gpu
from tiletune.model.kernels.kernel import Compilable
from tiletune.model.kernels.user_kernel import ArrayContract, Contract
from tiletune.model.outcomes.outcome import Failure, Final, Status, Timing
from tiletune.model.problems.problem import Problem

Outcome = Timing | Failure

# The same place for every user, whatever their TMPDIR.
_LOCK_FOLDER = Path("/tmp")


class Setup(NamedTuple):
    # None on a cluster, where each node has its own.
    binaries: BinaryCache | None
    # The contract of a user's kernel. None for a built-in one.
    contract: Contract | None
    open_bench: Callable[[Gpu, BinaryCache, Contract | None, Compilable | None], Bench]
    open_monitor: Callable[[Gpu], Monitor]
    # Any config of the job's family, for its backend to warm up with.
    kernel: Compilable | None = None
    # The bench's modules that take seconds to import. Other jobs can use the GPU meanwhile.
    imports: tuple[str, ...] = ()


class Extras(NamedTuple):
    """What a final measures beside the time in context."""

    back_to_back: bool
    energy: bool


def open_cupy_bench(
    gpu: Gpu, binaries: BinaryCache, contract: Contract | None, kernel: Compilable | None
) -> Bench:
    from tiletune.evaluator.bench.cupy_bench import CupyBench

    return CupyBench(gpu, binaries, contract, kernel)


def slow_imports(contract: Contract | None, kernel: Compilable) -> tuple[str, ...]:
    """Those of the CuPy bench, of the contract's arrays, and of the kernel's backend."""
    uses_torch = isinstance(contract, ArrayContract) and contract.library == "torch"
    of_bench = ("cupy", "torch") if uses_torch else ("cupy",)
    return of_bench + backend_named(kernel.backend).slow_imports


def lock(gpu: Gpu) -> int:
    """Waits until no other tiletune on this host uses the GPU. Closing the result frees it.

    Ray cannot do this for jobs that have a Ray each.
    """
    path = _LOCK_FOLDER / f"tiletune-{gpu.uuid}.lock"
    # In /tmp, another user's file can be opened only without O_CREAT.
    descriptor = os.open(path, os.O_RDONLY | (0 if path.exists() else os.O_CREAT))
    if os.fstat(descriptor).st_uid == os.getuid():
        os.fchmod(descriptor, 0o444)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    return descriptor


def has_crashed(result: object) -> bool:
    """Whether these are outcomes that end in a fault, which ruins the CUDA context."""
    last = result[-1] if isinstance(result, list) else None
    return isinstance(last, Failure) and last.status is Status.FAULT


class GpuProcess:
    def start(self, gpu: Gpu, setup: Setup) -> Iterator[tuple[int, float]]:
        self._gpu, self._setup = gpu, setup
        self._binaries = setup.binaries or BinaryCache.from_environment()
        self._monitor = setup.open_monitor(gpu)
        yield os.getpid(), psutil.Process().create_time()

    def run(self, method: str, *arguments: object) -> Iterator[object]:
        """After a crash, a hang or an exception, the GPU stays locked until the process ends."""
        # This must be set before CUDA starts in this process.
        os.environ["CUDA_VISIBLE_DEVICES"] = self._gpu.uuid
        for name in self._setup.imports:
            import_module(name)
        descriptor = lock(self._gpu)
        yield None
        result = getattr(self, method)(*arguments)
        if not has_crashed(result):
            os.close(descriptor)
        yield result

    @cached_property
    def _bench(self) -> Bench:
        setup = self._setup
        return setup.open_bench(self._gpu, self._binaries, setup.contract, setup.kernel)

    @cached_property
    def _bench_for_known_good(self) -> Bench:
        return self._setup.open_bench(self._gpu, self._binaries, None, None)

    def has_neighbour(self) -> bool:
        return self._monitor.stays_busy()

    def prepare(self, problem: Problem, seed: int) -> float:
        return self._bench.prepare(problem, seed)

    def try_known_good(self, seed: int) -> None:
        bench = self._bench_for_known_good
        if failure := run_known_good(bench, self._gpu.arch, self._binaries, seed):
            raise RuntimeError(failure.reason)

    def evaluate(self, trials: Sequence[tuple[Runnable, float | None]]) -> list[Outcome]:
        return self._until_a_failure(self._bench.evaluate(*each) for each in while_quick(trials))

    def recheck(self, runnables: Sequence[Runnable]) -> list[Outcome]:
        return self._until_a_failure(map(self._bench.recheck, while_quick(runnables)))

    def counts_energy(self) -> bool:
        return self._monitor.counts_energy()

    def final(self, finalists: Sequence[Runnable], extras: Extras) -> Final:
        read_watts = self._monitor.mean_watts if extras.energy else None
        final = self._bench.final(finalists, extras.back_to_back, read_watts)
        return replace(final, conditions=self._monitor.conditions())

    def sanitize(self, sanitizer: str, problem: Problem, runnable: Runnable) -> str:
        from ray import cloudpickle

        gpu, binaries, setup = self._gpu, self._binaries, self._setup

        def launch() -> None:
            bench = setup.open_bench(gpu, binaries, setup.contract, setup.kernel)
            bench.launch_once(problem, runnable)

        return run_under_memcheck(sanitizer, cloudpickle.dumps(launch))  # type: ignore[no-untyped-call]

    def _until_a_failure(self, outcomes: Iterator[Outcome]) -> list[Outcome]:
        """A failure may have corrupted the bench's arrays."""
        taken: list[Outcome] = []
        for outcome in outcomes:
            if isinstance(outcome, Failure):
                return [*taken, outcome]
            taken.append(replace(outcome, conditions=self._monitor.conditions()))
        return taken
