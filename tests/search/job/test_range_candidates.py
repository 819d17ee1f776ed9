"""The finals here are made up."""

from types import SimpleNamespace

from tests.support.stand_in import STAND_IN
from tests.support.store import SM90
from tiletune.model.kinds.dense import Dense
from tiletune.model.layer import Layer, TokenRange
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
