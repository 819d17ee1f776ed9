"""The bench on a real GPU: verify, then time."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from math import ceil, inf
from pkgutil import resolve_name
from statistics import median

import cupy

from tiletune.cuda.compiling.binary_cache import BinaryCache
from tiletune.cute.hardware.roofline import roofline_us
from tiletune.evaluator.backends import backend_named
from tiletune.evaluator.backends.backend import Call, Runnable
from tiletune.evaluator.bench.cuda_errors import CUDA_ERRORS, explain_cuda_error
from tiletune.evaluator.bench.energy import measure_energy
from tiletune.evaluator.bench.inputs import matrix
from tiletune.evaluator.bench.inputs.harness import Harness
from tiletune.evaluator.bench.inputs.matrix import Matrix
from tiletune.evaluator.bench.inputs.workload import BenchWorkload, Case
from tiletune.evaluator.bench.interface import ReadWatts
from tiletune.evaluator.bench.launcher import BenchKernel
from tiletune.evaluator.bench.spacer import SpacerKernel
from tiletune.evaluator.bench.timer import Spacer, TimedGraph, time_interleaved, time_replays
from tiletune.evaluator.bench.verifier import check_output, check_workspace, locate
from tiletune.model.gpu import Gpu
from tiletune.model.kernels.kernel import Compilable
from tiletune.model.kernels.user_kernel import Contract
from tiletune.model.outcomes.outcome import Failure, Final, LaunchError, Timing
from tiletune.model.problems.problem import Problem

# A graph replay lasts at least this long, so that its launch overhead is under 1%.
_REPLAY_US = 500
# L2 is flushed before each replay, so a slow kernel need not go round the whole rotation.
_AMPLE_REPLAY_US, _FEWEST_LAUNCHES = 1000, 2
# In a search, even a rotation that should be timed whole is cut short here.
_LONGEST_REPLAY_US = 20_000
# A GPU that has been idle for longer may have lowered its clocks, and is warmed up again.
_STAYS_WARM_S, _WARM_UP_US = 0.25, 50_000
_CHANGING_PASSES = 4
# One to check, and one on either side of it.
_NEIGHBOURING_LAUNCHES = 3
_LAUNCH_US = 2

_CLEAR_LOSER = 1.3
# The launch latency that a single timed launch may add to its kernel.
_LONE_LAUNCH_US = 20
# The same for a graph, and the replay that is enough to tell a clear loser.
_GRAPH_LATENCY_US, _SHORT_REPLAY_US = 6, 200
# The most that a user's host code is expected to add to it.
_HOST_CODE_US = 2000
_SEARCH_SAMPLES = 5
# A first round that can eliminate nobody only warms the GPU up.
_FIRST_ROUND_SAMPLES, _WARMING_SAMPLES = 7, 2
_FINALISTS = 8
_FINAL_SAMPLES = 21
_BACK_TO_BACK_SAMPLES = 7
_BASELINE = "baseline"


class CupyBench:
    workload: BenchWorkload

    def __init__(
        self,
        gpu: Gpu,
        binaries: BinaryCache,
        contract: Contract | None = None,
        kernel: Compilable | None = None,
    ) -> None:
        """`kernel` is any config of the job's family."""
        self._gpu, self._binaries, self._contract, self._kernel = gpu, binaries, contract, kernel
        # Set once the family's host code is seen to keep the addresses of its first call.
        self._has_fixed_arrays = False
        self._last_timed_at = -inf
        # A kernel file's host function gets the per-thread stream when it names none.
        self.harness = Harness(gpu, binaries, cupy.cuda.Stream.ptds if contract else None)
        self.stream = self.harness.stream

    @cached_property
    def spacer(self) -> Spacer:
        kernel = SpacerKernel(self._gpu.arch, self._binaries, self.stream)
        return Spacer(self.stream, kernel, self.harness.flush_l2)

    def new_workload(self, problem: Problem, l2_bytes: int, seed: int) -> BenchWorkload:
        of_its_kind: Callable[..., BenchWorkload] = resolve_name(problem.operation.workload)
        return of_its_kind(self.harness, problem, l2_bytes, seed, self._contract)

    def prepare(self, problem: Problem, seed: int) -> float:
        is_warm = time.monotonic() - self._last_timed_at < _STAYS_WARM_S
        # Free the last problem's arrays first, since both may not fit in memory.
        for name in ("workload", "_fixed_arrays"):
            vars(self).pop(name, None)
        self._warm_up()
        self.workload = self.new_workload(problem, self._gpu.l2_bytes, seed)
        calls = self.workload.baseline_calls()
        self.spacer.measure()
        spacer_us = self.spacer.own_us
        if not calls:
            model = self._gpu.model
            moving_us = self.workload.bytes / (1000 * model.memory_gb_per_s)
            floor_us = (roofline_us(problem, self._gpu.arch, model) or moving_us) + _LAUNCH_US
            sets = len(self.workload.rotation)
            self._launches = sets * ceil(_REPLAY_US / (sets * (floor_us + spacer_us)))
            return floor_us
        # The baseline's first call loads kernels, which is not allowed during graph capture.
        calls[0]()
        one_pass = self.replay(calls, len(calls))
        pass_us = len(calls) * (time_replays(self.stream, [one_pass])[0] + spacer_us)
        self._launches = len(calls) * ceil(_REPLAY_US / pass_us)
        passes = 1 if is_warm else min(200, ceil(_WARM_UP_US / pass_us))
        return median(time_replays(self.stream, [one_pass] * passes))

    def evaluate(self, runnable: Runnable, best_us: float | None) -> Timing | Failure:
        return self._run_trial(runnable, best_us, thorough=False)

    def recheck(self, runnable: Runnable) -> Timing | Failure:
        return self._run_trial(runnable, None, thorough=True)

    def final(
        self,
        candidates: Sequence[Runnable],
        back_to_back: bool = True,
        read_watts: ReadWatts | None = None,
    ) -> Final:
        # Energy is read with no flush between replays, so only whole rotations keep L2 cold.
        graph_of = self.replay if read_watts else self._shortened_replay
        replays = {each.config_id: graph_of(self.calls(self.load(each))) for each in candidates}
        # The first round also warms the GPU up to its sustained clocks.
        rounds = _FIRST_ROUND_SAMPLES if len(replays) > _FINALISTS else _WARMING_SAMPLES
        first = time_interleaved(self.stream, replays, rounds)
        finalists = sorted(first, key=lambda config_id: median(first[config_id]))[:_FINALISTS]
        finalists += [each.config_id for each in candidates if each.skips_first_round]
        replays = {config_id: replays[config_id] for config_id in finalists}
        if calls := self.workload.baseline_calls():
            replays[_BASELINE] = self.replay(calls[:1] if self._has_fixed_arrays else calls)
        samples = time_interleaved(self.stream, replays, _FINAL_SAMPLES)
        plain_us = self._time_back_to_back(replays) if back_to_back else {}
        joules = measure_energy(self.stream, replays, self.spacer, read_watts) if read_watts else {}
        timings = {
            name: Timing(
                tuple(times), back_to_back_us=plain_us.get(name), energy_j=joules.get(name)
            )
            for name, times in samples.items()
        }
        self._last_timed_at = time.monotonic()
        return Final(timings.pop(_BASELINE, None), timings)

    def launch_once(self, problem: Problem, runnable: Runnable) -> None:
        matrix.MAX_GUARD_BYTES = 0
        self._warm_up()
        self.workload = self.new_workload(problem, l2_bytes=1, seed=0)
        self.load(runnable).bind(self.workload.rotation[0])()
        self.stream.synchronize()

    def load(self, runnable: Runnable) -> BenchKernel:
        backend, problem = backend_named(runnable.backend), self.workload.problem
        loaded = backend.load(runnable, problem, self._gpu, self.stream)
        self._has_fixed_arrays |= loaded.binds_once
        fixed = self._fixed_arrays if self._has_fixed_arrays else None
        return BenchKernel(loaded, self.stream, fixed)

    def calls(self, kernel: BenchKernel, most: int | None = None) -> list[Call]:
        rotation = self.workload.rotation[: 1 if self._has_fixed_arrays else most]
        return [kernel.bind(operands) for operands in rotation]

    def replay(
        self, calls: Sequence[Call], launches: int | None = None, *, back_to_back: bool = False
    ) -> TimedGraph:
        """A graph to time. It is in context, with the spacer before each launch, by default."""
        launches, spacer = launches or self._launches, None if back_to_back else self.spacer
        replay = TimedGraph(self.stream, calls, launches, self.harness.flush_l2, spacer)
        if self._contract:
            # Work that a host function put on its own stream is not in the graph. Let it finish
            # now.
            cupy.cuda.runtime.deviceSynchronize()
        return replay

    def _launches_of(self, rough_us: float) -> int:
        """For a graph that times a kernel in full. `rough_us` may include a launch's latency."""
        ample = ceil(_AMPLE_REPLAY_US / max(rough_us - _LONE_LAUNCH_US, 1))
        step = self.workload.timed_together
        return min(self._launches, step * ceil(max(ample, _FEWEST_LAUNCHES) / step))

    def _shortened_replay(self, calls: Sequence[Call]) -> TimedGraph:
        [rough_us] = time_replays(self.stream, [self.replay(calls, 1)])
        return self.replay(calls, self._launches_of(rough_us))

    def _time_back_to_back(self, replays: Mapping[str, TimedGraph]) -> dict[str, float]:
        plain = {
            name: self.replay(each.calls, each.launches, back_to_back=True)
            for name, each in replays.items()
        }
        samples = time_interleaved(self.stream, plain, _BACK_TO_BACK_SAMPLES)
        return {name: Timing(tuple(times)).median_us for name, times in samples.items()}

    def _warm_up(self) -> None:
        if self._kernel:
            backend_named(self._kernel.backend).warm_up(self._kernel, self.stream)

    @cached_property
    def _fixed_arrays(self) -> dict[str, Matrix]:
        arrays = self.workload.random_case.operands.by_argument()
        return {name: each.clone() for name, each in arrays.items()}

    def _run_trial(
        self, runnable: Runnable, best_us: float | None, thorough: bool
    ) -> Timing | Failure:
        launch = runnable.launch
        grid = launch.ctas_to_cover(self.workload.problem)
        try:
            kernel = self.load(runnable)
            grid, tile = kernel.grid, (kernel.tile_rows or launch.tile[0], launch.tile[1])
            outcome = self._verify_and_time(kernel, tile, best_us, thorough)
            if kernel.has_host_code and self._seems_to_keep_addresses(outcome):
                self._has_fixed_arrays = True
                outcome = self._verify_and_time(self.load(runnable), tile, best_us, thorough)
                self._has_fixed_arrays = isinstance(outcome, Timing)
            self._last_timed_at = time.monotonic()
            return outcome
        except (*CUDA_ERRORS, LaunchError) as error:
            return explain_cuda_error(error, launch, grid)

    def _seems_to_keep_addresses(self, outcome: Timing | Failure) -> bool:
        """Whether it was right on the first arrays that it saw, and wholly wrong on the next."""
        if self._has_fixed_arrays or isinstance(outcome, Timing):
            return False
        seen = [outcome.evidence.get(key) for key in ("inputs", "where", "varies")]
        return seen == [self.workload.cases[1].name, "everywhere", False]

    def _verify_and_time(
        self, kernel: BenchKernel, tile: tuple[int, int], best_us: float | None, thorough: bool
    ) -> Timing | Failure:
        workload, rough_us = self.workload, inf
        for case in workload.cases:
            rough_us = min(rough_us, kernel.run(case.operands))
            if failure := self._check(kernel, case, tile):
                return failure

        if thorough and (failure := self._check_in_graph(kernel, workload.cases, tile)):
            return failure

        calls, replay = self._graph_to_time(kernel, rough_us, best_us)
        checked = workload.rotation[: len(calls) if thorough else 1]
        # Reset the outputs after the capture, so that only the graph can have written them.
        for operands in checked:
            kernel.reset(operands)
        samples = time_replays(self.stream, [replay])
        if best_us is None or samples[0] < _CLEAR_LOSER * best_us:
            samples += time_replays(self.stream, [replay] * (_SEARCH_SAMPLES - 1))
        timed = list(map(workload.case_of, checked))
        if workload.is_in_place:
            failure = self._check_in_graph(kernel, timed, tile)
        else:
            failure = self._check_all(kernel, timed, tile)
            if not (failure or thorough) and replay.launches > 1:
                failure = self._check_between_neighbours(kernel, tile)
        return failure or check_workspace(self.harness, kernel.workspace) or Timing(tuple(samples))

    def _graph_to_time(
        self, kernel: BenchKernel, rough_us: float, best_us: float | None
    ) -> tuple[list[Call], TimedGraph]:
        """A clear loser gets few launches."""

        def graph(longest_us: float) -> tuple[list[Call], TimedGraph]:
            launches = min(self._launches_of(rough_us), ceil(longest_us / max(rough_us, 1)))
            calls = self.calls(kernel, launches)
            return calls, self.replay(calls, launches)

        def is_losing(launches: int) -> bool:
            latency_us = _LONE_LAUNCH_US / launches
            return best_us is not None and rough_us > _CLEAR_LOSER * best_us + latency_us

        if kernel.has_host_code and rough_us < _HOST_CODE_US:
            # The host's time is in the rough one, and a capture pays it again for each launch.
            calls, short = graph(_REPLAY_US)
            [rough_us] = time_replays(self.stream, [short])
            return (calls, short) if is_losing(short.launches) else graph(_LONGEST_REPLAY_US)
        if is_losing(1):
            return graph(_REPLAY_US)
        if best_us is not None and _CLEAR_LOSER * best_us < rough_us < _SHORT_REPLAY_US / 2:
            # A few launches show whether only the latency of a lone one made it look slow.
            calls, short = graph(_SHORT_REPLAY_US)
            [short_us] = time_replays(self.stream, [short])
            if short_us > _CLEAR_LOSER * best_us + _GRAPH_LATENCY_US / short.launches:
                return calls, short
        return graph(_LONGEST_REPLAY_US)

    def _check(self, kernel: BenchKernel, case: Case, tile: tuple[int, int]) -> Failure | None:
        failure = check_output(self.harness, case, tile)
        rerun = partial(kernel.run, case.operands)
        return failure and locate(self.harness, case, tile, failure, rerun)

    def _check_all(
        self, kernel: BenchKernel, cases: Sequence[Case], tile: tuple[int, int]
    ) -> Failure | None:
        """Checks what a graph has written."""
        for case in cases:
            kernel.collect(case.operands)
        return next(filter(None, (self._check(kernel, case, tile) for case in cases)), None)

    def _check_between_neighbours(
        self, kernel: BenchKernel, tile: tuple[int, int]
    ) -> Failure | None:
        """Back-to-back launches can expose a race that the spacer hides."""
        case, neighbour = self.workload.random_case, self.workload.rotation[:2][-1]
        calls = [kernel.bind(neighbour), kernel.bind(case.operands)]
        replay = self.replay(calls, _NEIGHBOURING_LAUNCHES, back_to_back=True)
        kernel.reset(case.operands)
        replay.graph.launch(self.stream)
        return self._check_all(kernel, [case], tile)

    def _check_in_graph(
        self, kernel: BenchKernel, cases: Sequence[Case], tile: tuple[int, int]
    ) -> Failure | None:
        """Alternates inputs in one graph. With equal inputs, stale accumulators would go unseen."""
        cases = cases[-1:] if kernel.holds_one_result else cases
        passes = 1 if self.workload.is_in_place else _CHANGING_PASSES
        calls = [kernel.bind(case.operands) for case in cases]
        replay = self.replay(calls, passes * len(cases), back_to_back=True)
        for case in cases:
            kernel.reset(case.operands)
        replay.graph.launch(self.stream)
        return self._check_all(kernel, cases, tile)
