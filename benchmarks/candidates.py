"""Times candidates beside one another, on one bench's buffers, rotation and kind of graph."""

from collections.abc import Callable, Mapping, Sequence
from math import ceil
from statistics import median

from benchmarks.scratch import printing_failure
from tiletune.cuda.compiling.binary_cache import BinaryCache
from tiletune.evaluator.backends.backend import Runnable
from tiletune.evaluator.bench.cupy_bench import CupyBench
from tiletune.evaluator.bench.timer import TimedGraph, time_interleaved, time_replays
from tiletune.evaluator.compiler import compile_source
from tiletune.kernels import FAMILIES
from tiletune.model.kernels.config import KnobValue
from tiletune.model.outcomes.outcome import Timing
from tiletune.model.problems.problem import Problem

# Not one that a job uses.
FRESH_SEED = 3
# The load that brings the clocks down to the power cap, and then the load that is sampled.
_SETTLING_US, _SAMPLING_US = 300_000, 500_000
_FEWEST_ROUNDS, _MOST_ROUNDS, _CHOOSING_ROUNDS = 31, 101, 9
_CUBLAS_LT_CANDIDATES = 8
_CONTENDER = 1.3

# Gives a graph for the bench's current problem.
Peer = Callable[[CupyBench], TimedGraph]


def benchmark(bench: CupyBench, replays: Mapping[str, TimedGraph]) -> dict[str, float]:
    """Median microseconds over shuffled rounds, with the clocks settled."""
    graphs = list(replays.values())
    rough = zip(graphs, time_replays(bench.stream, graphs), strict=True)
    round_us = sum(graph.launches * time_us for graph, time_us in rough)
    settling = min(_MOST_ROUNDS, ceil(_SETTLING_US / round_us))
    rounds = min(_MOST_ROUNDS, max(_FEWEST_ROUNDS, ceil(_SAMPLING_US / round_us)))
    samples = time_interleaved(bench.stream, replays, settling + rounds)
    return {name: median(times[settling:]) for name, times in samples.items()}


def back_to_back(bench: CupyBench, replays: Mapping[str, TimedGraph]) -> dict[str, TimedGraph]:
    """The same calls, with no kernel between them."""
    return {name: bench.replay(each.calls, back_to_back=True) for name, each in replays.items()}


def build(family: str, knobs: Mapping[str, KnobValue], arch: str, problem: Problem) -> Runnable:
    config = FAMILIES[family].config(**knobs)
    kernel = FAMILIES[family].kernel(config, arch, problem.operation)
    cubin, _ = compile_source(kernel.source, arch, BinaryCache.from_environment())
    return Runnable(config.id, cubin, kernel.launch)


def ours(bench: CupyBench, runnable: Runnable) -> TimedGraph:
    verdict = bench.recheck(runnable)
    assert isinstance(verdict, Timing), verdict
    return bench.replay(bench.calls(bench.load(runnable)))


def with_peers(
    bench: CupyBench, runnable: Runnable, peers: Mapping[str, Peer]
) -> dict[str, TimedGraph]:
    """The graphs of our kernel and of each peer. A peer that fails is left out."""
    replays = {"tiletune": ours(bench, runnable)}
    for name, peer in peers.items():
        with printing_failure(f"{name} at {bench.workload.problem}"):
            replays[name] = peer(bench)
    return replays


def cublas(bench: CupyBench) -> TimedGraph:
    calls = bench.workload.baseline_calls()
    if not calls:
        raise RuntimeError("cuBLAS cannot do this problem")
    return bench.replay(calls)


def best_cublas_lt(bench: CupyBench) -> TimedGraph:
    """The fastest in context of the algorithms that its heuristic offers."""
    problem, rotation = bench.workload.problem, bench.workload.rotation
    offered = bench.harness.cublas.lt_candidates(problem, rotation, _CUBLAS_LT_CANDIDATES)
    return _fastest(bench, [bench.replay(calls) for calls in offered])


def _fastest(bench: CupyBench, replays: Sequence[TimedGraph]) -> TimedGraph:
    first = time_replays(bench.stream, replays)
    close = {
        str(place): replay
        for place, replay in enumerate(replays)
        if first[place] < _CONTENDER * min(first)
    }
    samples = time_interleaved(bench.stream, close, _CHOOSING_ROUNDS)
    return close[min(samples, key=lambda name: median(samples[name]))]
