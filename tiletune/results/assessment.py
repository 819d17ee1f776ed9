"""Says how a timing stands against its baseline and the roofline, and what limits it."""

from collections.abc import Iterator
from math import ceil, isclose
from typing import NamedTuple

from tiletune.db.records import Scope
from tiletune.kernels.family import Family
from tiletune.model.kernels.config import Config
from tiletune.model.outcomes.speedup import lead_in_words
from tiletune.model.problems.kinds import baseline_of
from tiletune.model.problems.operation import ELEMENT_BYTES
from tiletune.results.ranking import Result

# Above these shares, idle SMs and a lower clock are not worth a remark.
_FULL_WAVES = 0.9
_FULL_CLOCK = 0.95
# The elements of a tile that compute-bound winners usually have at least.
_USUAL_TILE = 128 * 128


class Remark(NamedTuple):
    topic: str
    message: str


def assess(result: Result, family: Family, config: Config, scope: Scope) -> list[Remark]:
    """Spills and bank conflicts are not among them, as they are findings of the build."""
    return [
        *_against_baseline(result),
        *extras_of(result),
        *_against_roofline(result, scope),
        *_waves(family, config, scope),
        *_small_tile(result, family, config, scope),
        *_clock(result, scope),
    ]


def _against_baseline(result: Result) -> Iterator[Remark]:
    name = baseline_of([result.kind])
    if result.vs_cublas and result.verdict:
        standing = {
            "faster": f"It is {lead_in_words(result.vs_cublas)} {name}, which took",
            "within noise": f"It is within noise of {name}, which took",
            "slower": f"It takes {1 / result.vs_cublas - 1:.1%} longer than {name}, which took",
        }[result.verdict]
        yield Remark("baseline", f"{standing} {result.cublas_us:,.2f} µs in the same final.")
    elif result.timed_in == "search" and result.tflops:
        yield Remark("baseline", f"It was timed only in the search, and so not beside {name}.")


def extras_of(result: Result) -> Iterator[Remark]:
    """What the final measured beside the time in context."""
    name = baseline_of([result.kind])
    if ours := result.back_to_back_us:
        theirs = result.cublas_back_to_back_us
        beside = f", and {name} {theirs:,.2f} µs: {theirs / ours:.3f}x" if theirs else ""
        yield Remark("back to back", f"Back to back it took {ours:,.2f} µs{beside}.")
    if ours := result.energy_j:
        theirs = result.cublas_energy_j
        beside = f", and {name}'s {1000 * theirs:,.3f} mJ: {theirs / ours:.3f}x" if theirs else ""
        yield Remark("energy", f"A call used {1000 * ours:,.3f} mJ{beside}.")


def _against_roofline(result: Result, scope: Scope) -> Iterator[Remark]:
    problem, gpu = scope.problem, scope.gpu
    if not (result.vs_roofline and problem and gpu):
        return
    least_us = result.vs_roofline * result.time_us
    reached = f"It reaches {result.vs_roofline:.0%} of the roofline, {least_us:,.2f} µs"
    if _is_memory_bound(result, scope):
        yield Remark(
            "memory",
            f"{reached}. The size is memory-bound: it moves {problem.bytes / 1e6:,.1f} MB, at "
            f"{problem.bytes / result.time_us / 1000:,.0f} of {gpu.memory_gb_per_s:,.0f} GB/s.",
        )
    else:
        yield Remark(
            "compute",
            f"{reached}. The size is compute-bound: moving its operands needs "
            f"{_moving_us(scope):,.2f} µs.",
        )


def _moving_us(scope: Scope) -> float:
    assert scope.problem and scope.gpu
    return scope.problem.bytes / (1000 * scope.gpu.memory_gb_per_s)


def _is_memory_bound(result: Result, scope: Scope) -> bool:
    return isclose(_moving_us(scope), (result.vs_roofline or 0) * result.time_us)


def _waves(family: Family, config: Config, scope: Scope) -> Iterator[Remark]:
    if not (scope.gpu and (tiles := _count_tiles(family, config, scope))):
        return
    sms = scope.gpu.sm_count
    waves = ceil(tiles / sms)
    if (busy := tiles / (waves * sms)) < _FULL_WAVES:
        spread = (
            f"take {waves:,} waves of {sms} SMs, with {tiles - (waves - 1) * sms} in the last"
            if waves > 1
            else f"are less than one wave of {sms} SMs"
        )
        yield Remark(
            "waves",
            f"Its {tiles:,} tiles {spread}, so the SMs have work for {busy:.0%} of the time "
            "(wave quantization).",
        )


def _count_tiles(family: Family, config: Config, scope: Scope) -> int | None:
    """Each split of K counts as a tile. None if the kernel does not say how it tiles."""
    problem = scope.problem
    if not (problem and problem.operation.is_gemm):
        return None
    if kernel := family.cuda_kernel(config, scope.arch, scope.operation):
        tile = family.tile_at(config, scope.arch, problem)
        return kernel.launch.ctas_to_cover(problem, tile[0] if tile else None)
    described = family.description(config, scope)
    if not (described and described.tile):
        return None
    rows, columns, _ = described.tile
    per_matrix = ceil(problem.m / rows) * ceil(problem.n / columns)
    return problem.batch * per_matrix * (described.split_k or 1)


def _small_tile(result: Result, family: Family, config: Config, scope: Scope) -> Iterator[Remark]:
    problem = scope.problem
    if not (problem and problem.operation.is_gemm) or _is_memory_bound(result, scope):
        return
    described = family.description(config, scope)
    if not (described and described.tile):
        return
    has_launch = family.cuda_kernel(config, scope.arch, scope.operation) is not None
    launched = family.tile_at(config, scope.arch, problem) if has_launch else None
    rows, columns, _ = launched or described.tile
    if rows * columns < _USUAL_TILE:
        loaded_rows = problem.m * ceil(problem.n / columns) + problem.n * ceil(problem.m / rows)
        loaded = problem.batch * loaded_rows * problem.k * ELEMENT_BYTES[problem.dtype]
        yield Remark(
            "tile",
            f"With {rows}x{columns} tiles, the SMs load {loaded / 1e6:,.1f} MB into shared memory "
            f"at {loaded / result.time_us / 1e6:,.1f} TB/s, for {problem.input_bytes / 1e6:,.1f} "
            "MB of inputs. A larger tile loads less, but gives fewer SMs work.",
        )


def _clock(result: Result, scope: Scope) -> Iterator[Remark]:
    if not (result.clock_mhz and scope.gpu):
        return
    if (share := result.clock_mhz / scope.gpu.clock_mhz) < _FULL_CLOCK:
        limit = f", here {result.power_limit_w:,.0f} W" if result.power_limit_w else ""
        yield Remark(
            "power",
            f"Just after the timing the SMs ran at {result.clock_mhz:,.0f} of "
            f"{scope.gpu.clock_mhz:,.0f} MHz, which leaves {share:.0%} of the peak arithmetic "
            f"rate. The usual cause is the power limit{limit}.",
        )
