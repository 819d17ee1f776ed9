"""The finals here are made up."""

from types import SimpleNamespace

import pytest

from tests.support.stand_in import STAND_IN
from tests.support.store import SM90
from tiletune.kernels import FAMILIES
from tiletune.model.problems.kinds.dense import Dense
from tiletune.model.problems.kinds.experts import Experts
from tiletune.model.problems.layer import Layer, TokenRange
from tiletune.results.dispatch_table import DispatchTable, FinalTimes
from tiletune.search.job.finals.range_candidates import candidates_in_gaps, candidates_on_ladder

LAYER = Layer(4096, 4096, Dense())
TOKENS = TokenRange(32, 128)
FAST, CLOSE, SLOW = (SM90.config(edges="overlap", prefetch=tiles) for tiles in (1, 2, 3))


def table_of(finals):
    times = {m: FinalTimes(times_us, 99) for m, times_us in finals.items()}
    return DispatchTable(LAYER, "sm90", STAND_IN.model, finals=times)


def on_ladder(table, tokens=TOKENS, **knobs):
    found = candidates_on_ladder(SimpleNamespace(spaces={}, knobs=knobs), table, tokens)
    return {problem.m: configs for problem, configs in found.items()}


def test_swapped_seeds_are_timed_on_both_sides_of_each_gap_above_64_tokens():
    found = on_ladder(table_of({m: {FAST: 10} for m in TOKENS.searched}))
    assert found.keys() == {64, 96, 128}
    assert all(FAST in configs for configs in found.values())
    below, between, above = (set(found[m]) - {FAST} for m in (64, 96, 128))
    assert below and above and below | above == between
    assert {config.knobs["swap_ab"] for config in between} == {"yes"}


def test_a_job_that_chose_knobs_times_only_its_winners_and_near_where_they_won():
    tokens = TokenRange(16, 512)
    table = table_of({m: {SLOW if m == 16 else FAST: 10} for m in tokens.searched})
    found = on_ladder(table, tokens, stages=4)
    assert [m for m, configs in found.items() if SLOW in configs] == [16, 32, 64]
    assert found[384] == [FAST]


def test_a_gap_times_its_contenders_but_never_one_that_failed():
    table = table_of({m: {FAST: 10, CLOSE: 10.3, SLOW: 20} for m in (64, 128)})
    assert candidates_in_gaps(table, TOKENS, in_every_gap=False) == {}
    assert candidates_in_gaps(table, TOKENS, in_every_gap=True) == {LAYER.at(97): [FAST, CLOSE]}
    table.failed.add(CLOSE)
    assert candidates_in_gaps(table, TOKENS, in_every_gap=True) == {LAYER.at(97): [FAST]}


def test_a_dense_range_has_the_counts_that_it_was_released_with():
    tokens, between = TokenRange(1, 8192), {1, 96, 192, 384, 768, 1536, 2048, 8192}
    assert tokens.searched == [16, 32, 64, 128, 256, 512, 1024, 4096]
    assert tokens.ladder == sorted({*tokens.searched, *between})


@pytest.mark.parametrize(("ends", "most_finals"), [((1, 8192), 21), ((3, 700), 16), ((1, 7), 5)])
def test_an_expert_layers_few_finals_cover_its_whole_range(ends, most_finals):
    layer, tokens = Layer(768, 2048, Experts(experts=128, top_k=8)), TokenRange(*ends)
    table = DispatchTable(layer, "sm90", STAND_IN.model)
    searched = layer.operation.token_counts.searched_in(*tokens)
    # No two searches have the same winner.
    for place, m in enumerate(searched, 1):
        table.finals[m] = FinalTimes({FAMILIES["sm90_experts"].config(tile_n=8 * place): m}, None)
    due = on_ladder(table, tokens, stages=4)
    for m, configs in due.items():
        times_us = {each: m if each == table.winner(m) else 1.1 * m for each in configs}
        table.finals[m] = FinalTimes(times_us, None)
    assert searched[0] == tokens.first and len(searched) + len(due) <= most_finals
    assert not on_ladder(table, tokens, stages=4) and not candidates_in_gaps(table, tokens, True)
    served = (range(first, last + 1) for first, last, config in table.spans() if config)
    assert [m for span in served for m in span] == list(range(tokens.first, tokens.last + 1))
