"""Regression trees that correct the fitted cost model, to rank the configs of one size.

They learned from sweeps of an H100 in bf16, and say nothing of how time changes between sizes.
benchmarks/fit_times.py writes them.
"""

from functools import cache
from math import log2
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tiletune.cuda.architectures import ARCHITECTURES
from tiletune.kernels.family import Knobs
from tiletune.kernels.sm90.cost import CLOCK_MHZ, GPCS, count_cycles
from tiletune.kernels.sm90.fitted_time import Constants, fitted_us, terms_of
from tiletune.kernels.sm90.plan import Sm90Plan
from tiletune.kernels.sm90.tiling import Tiling
from tiletune.model.problems.problem import Problem

TREES_FILE = Path(__file__).with_name("learned_time.npz")
_SMS = ARCHITECTURES["sm90"].usual_sm_count


class Trees(NamedTuple):
    """Complete binary trees, one to a row. The children of node i are 2i + 1 and 2i + 2."""

    features: NDArray[np.uint8]
    thresholds: NDArray[np.float32]
    # They add up to the logarithm of the factor by which the fitted time is off.
    leaves: NDArray[np.float16]

    def corrections(self, rows: NDArray[np.float32]) -> NDArray[np.float64]:
        trees, inner_nodes = np.arange(len(self.features)), self.features.shape[1]
        nodes = np.zeros((len(rows), len(trees)), np.intp)
        for _ in range(inner_nodes.bit_length()):
            values = np.take_along_axis(rows, self.features[trees, nodes], axis=1)
            nodes = 2 * nodes + 1 + (values > self.thresholds[trees, nodes])
        return np.asarray(self.leaves[trees, nodes - inner_nodes].sum(axis=1, dtype=float))


@cache
def shipped_trees() -> Trees:
    with np.load(TREES_FILE) as stored:
        return Trees(**stored)


def learned_us(
    configs: list[Knobs], problem: Problem, fit: Constants, trees: Trees | None = None
) -> list[float]:
    rows = np.array([features_of(knobs, problem, fit) for knobs in configs], np.float32)
    times_us = rows[:, 0] * np.exp((trees or shipped_trees()).corrections(rows))
    return list(map(float, times_us))


def features_of(
    knobs: Knobs, problem: Problem, fit: Constants, in_context: bool = True
) -> list[float]:
    """The first is the fitted time. Trees only compare, so the units of the rest do not matter."""
    plan, terms = Sm90Plan.of(knobs, problem.operation), terms_of(knobs, problem)
    tiling, time_us = Tiling.of(plan, problem), fitted_us(terms, fit)
    cluster_size, group = plan.cluster[0] * plan.cluster[1], int(knobs["cta_group"])
    ctas = problem.batch * tiling.down * tiling.across * cluster_size * plan.splits
    by_rows = knobs["cta_order"] == "row"
    band = group if by_rows else max(1, _SMS / cluster_size / min(group, tiling.across))
    return [
        *(time_us, count_cycles(plan, problem) / CLOCK_MHZ / time_us, in_context),
        *(tiling.m, tiling.n, problem.k, terms.input_bytes, terms.output_bytes),
        *(plan.tile[0], tiling.tile_n, plan.tile[2], plan.stages, *plan.cluster, plan.splits),
        *(*plan.warpgroups, plan.consumer_groups, plan.atoms_m, plan.swapped, plan.overlaps_edges),
        *(terms.is_narrowly_swizzled, terms.evicts, int(knobs["prefetch"]), by_rows, group),
        # How the tiles fill the GPU, and the rows of them that run at once.
        *(tiling.waves, tiling.ctas, min(ctas / _SMS, 2), tiling.down, tiling.across),
        *(tiling.down % GPCS == 0, min(band, tiling.down)),
        *(terms.steps, terms.steps_in_flight, plan.shared_bytes, terms.shares_an_sm),
        log2(plan.stages * plan.tile[2] * terms.loaded_bytes * min(ctas, _SMS)),
        # How hard it works memory, the tensor cores, L2 and each SM's loads.
        terms.input_bytes / time_us,
        *(terms.steps * each / time_us for each in (terms.mma_cycles, terms.l2_bytes)),
        terms.steps * terms.loaded_bytes / time_us,
        *(terms.overhang_bytes / terms.loaded_bytes, terms.extra_chunks),
        *(terms.is_misaligned, terms.reread_share),
    ]
