"""How an sm90 config's tiles cover a problem: what both cost models start from."""

from math import ceil
from typing import NamedTuple

from tiletune.cuda.architectures import ARCHITECTURES
from tiletune.kernels.sm90.plan import Sm90Plan
from tiletune.model.kernels.tile_fitting import fitted_rows
from tiletune.model.problems.problem import Problem

_SMS = ARCHITECTURES["sm90"].usual_sm_count
# A cluster lies within one GPC, which leaves some SMs over.
_SMS_IN_LARGE_CLUSTERS = 120


class Tiling(NamedTuple):
    """M and N are those of the MMAs, so with swap_ab N counts the tokens."""

    m: int
    n: int
    # With swap_ab, the width that a launch would choose.
    tile_n: int
    atom_n: int
    # The clusters along M and along N.
    down: int
    across: int
    waves: int
    # In an average wave.
    ctas: float

    @classmethod
    def of(cls, plan: Sm90Plan, problem: Problem) -> "Tiling":
        m, n = (problem.n, problem.m) if plan.swapped else (problem.m, problem.n)
        (tile_m, tile_n, _), (cluster_m, cluster_n) = plan.tile, plan.cluster
        ctas_together = cluster_m * cluster_n * plan.splits
        sms = _SMS if cluster_m * cluster_n <= 2 else _SMS_IN_LARGE_CLUSTERS
        at_once, down = max(1, sms // ctas_together), ceil(m / (tile_m * cluster_m))
        atom_n = plan.atom_n
        if plan.swapped:
            widths = plan.least_atom_n, atom_n
            tile_n = atom_n = fitted_rows(
                ceil(n / cluster_n), *widths, problem.batch * down, at_once
            )
        across = ceil(n / (tile_n * cluster_n))
        clusters = problem.batch * down * across
        # The splits of one tile may be more than the GPU holds.
        waves = ceil(clusters / at_once) * ceil(ctas_together / sms)
        return cls(m, n, tile_n, atom_n, down, across, waves, clusters * ctas_together / waves)
