"""A kernel that every healthy GPU runs correctly. It tells a bad GPU from a bad config."""

from tiletune.cuda.compiling.binary_cache import BinaryCache
from tiletune.evaluator.backends.backend import Runnable
from tiletune.evaluator.bench.interface import Bench
from tiletune.evaluator.compiler import compile_source
from tiletune.kernels import FAMILIES
from tiletune.model.outcomes.outcome import Failure
from tiletune.model.problems.problem import Problem

# Just large enough to give every SM a tile.
_PROBLEM = Problem(2048, 2048, 256)
# Small enough for the card with the least shared memory.
_KNOBS = {"stages": 2}


def run_known_good(bench: Bench, arch: str, binaries: BinaryCache, seed: int) -> Failure | None:
    family = FAMILIES["sm80"]
    config = family.config(**_KNOBS)
    kernel = family.cuda_kernel(config, arch, _PROBLEM.operation)
    assert kernel
    cubin, _ = compile_source(kernel.source, arch, binaries)
    bench.prepare(_PROBLEM, seed)
    outcome = bench.evaluate(Runnable(config.id, cubin, kernel.launch), None)
    return outcome if isinstance(outcome, Failure) else None
