"""Which kernels a range of tokens times at which values of M."""

from collections.abc import Iterable, Iterator
from itertools import islice, pairwise
from math import log2

from tiletune.evaluator.screening import rejection_of
from tiletune.kernels.space import Space
from tiletune.model.kernels.config import Config
from tiletune.model.problems.layer import TokenRange
from tiletune.model.problems.problem import Problem
from tiletune.model.problems.token_counts import FEWEST_DISTINCT_TOKENS
from tiletune.results.dispatch_table import DispatchTable, steps_between
from tiletune.search.job.spec.resolved_job import ResolvedJob

Candidates = dict[Problem, list[Config]]

# A search's winner is timed only this many doublings from the size that it won.
_REACH = 2
# Up to this M a GEMM only waits for its weights, and the searches' winners serve every size.
_MOST_TOKENS_WITHOUT_SEEDS = 64
# The cost model's choices are taken at the ends of this many parts of each gap in the ladder.
_PARTS, _SEEDS_PER_PROBE = 3, 3
# An estimate within a gap can be off by about this factor.
_CONTENDER_MARGIN = 1.06


def candidates_on_ladder(job: ResolvedJob, table: DispatchTable, tokens: TokenRange) -> Candidates:
    """The searches' winners, and seed configs for the sizes that no search was for."""
    winners = dict(_winners(job, table, tokens))
    counts = table.layer.operation.token_counts
    ladder = counts.ladder_in(*tokens)
    found = {m: _winners_near(max(m, counts.searched[0]), winners) for m in ladder}
    for low, high in pairwise(ladder):
        if high > _MOST_TOKENS_WITHOUT_SEEDS and table.layer.operation.takes_any_m:
            probes = (low + max(1, (high - low) * part // _PARTS) for part in range(_PARTS + 1))
            seeds = [config for m in probes for config in _seeds(job, table, tokens, m)]
            # A kernel serves a gap only if it was timed on both sides.
            found[low] += seeds
            found[high] += seeds
    return _untimed(table, found.items())


def candidates_in_gaps(table: DispatchTable, tokens: TokenRange, in_every_gap: bool) -> Candidates:
    """At one M of each gap, the kernels that may be the fastest in it."""
    if not table.layer.operation.token_counts.has_steps:
        return {}
    sizes = sizes_to_check(table, tokens, in_every_gap)
    gaps = ((m, gap) for m in sizes for gap in table.gaps() if gap[0] < m < gap[1])
    return _untimed(table, ((m, table.contenders(gap, _CONTENDER_MARGIN)) for m, gap in gaps))


def sizes_to_check(table: DispatchTable, tokens: TokenRange, in_every_gap: bool) -> list[int]:
    """In each gap, the predicted crossover between two kernels that is nearest its middle.

    If there is none, `in_every_gap` takes a size one row past a full tile, where wave quantization
    is worst.
    """
    crossings, sizes = [span.first for span in table.spans()], []
    for low, high in table.gaps():
        if tokens.first <= low and high <= tokens.last:
            # One row more than a measured size tells nothing new, unless it starts a new tile.
            starts = [m for m, _ in steps_between(low, high) if m % FEWEST_DISTINCT_TOKENS == 1]
            if inside := [m for m in starts if m in crossings] or (starts if in_every_gap else []):
                sizes.append(min(inside, key=lambda m: abs(2 * m - low - high)))
    return sizes


def _searched(table: DispatchTable, tokens: TokenRange) -> list[int]:
    return table.layer.operation.token_counts.searched_in(*tokens)


def _winners(
    job: ResolvedJob, table: DispatchTable, tokens: TokenRange
) -> Iterator[tuple[int, Config]]:
    """The winner at each searched M. An earlier job's is adapted to ragged sizes."""
    for m in _searched(table, tokens):
        if winner := table.winner(m):
            for space in job.spaces.get(table.layer.at(m), ()):
                winner = space.adopt(winner)
            yield m, winner


def _winners_near(m: int, winners: dict[int, Config]) -> list[Config]:
    away = {at: abs(log2(m / at)) for at in winners}
    reach = max(_REACH, min(away.values(), default=0) + 1)
    return [config for at, config in winners.items() if away[at] <= reach]


def _seeds(job: ResolvedJob, table: DispatchTable, tokens: TokenRange, m: int) -> list[Config]:
    """Those of the last search's family. None if the job chose knobs, which these would ignore."""
    if job.knobs or not (winner := table.winner(_searched(table, tokens)[-1])):
        return []
    family, problem = table.families[winner.family], table.layer.at(m)
    values = Space.of(family, family.values_for_a_range(problem), problem).values
    seeds = islice(family.seed_configs(problem, values), _SEEDS_PER_PROBE)
    return [family.config(**knobs) for knobs in seeds]


def _untimed(table: DispatchTable, wanted: Iterable[tuple[int, list[Config]]]) -> Candidates:
    """The valid configs at each M whose latest final lacks one of them."""
    due = {}
    for m, configs in wanted:
        problem = table.layer.at(m)
        # The size's own winner is timed too, or the new final would replace it with no comparison.
        valid = [
            config
            for config in dict.fromkeys([*configs, table.winner(m)])
            if config and config not in table.failed
            if not rejection_of(
                table.families[config.family],
                config,
                table.arch,
                problem.operation,
                problem.extents,
            )
        ]
        timed = table.finals[m].times_us if m in table.finals else {}
        if not timed.keys() >= set(valid):
            due[problem] = valid
    return due
