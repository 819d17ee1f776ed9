from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.stand_in import STAND_IN
from tests.support.store import FAULT, SM90, made_up_job
from tiletune.db.engine.database import reading
from tiletune.db.queries.outcomes import Outcomes
from tiletune.model.problems.kinds.dense import Dense
from tiletune.model.problems.layer import MAX_TOKENS, Layer, TokenRange
from tiletune.results.dispatch_table import DispatchTable, FinalTimes

LAYER = Layer(4096, 4096, Dense())
WIDE, NARROW = (SM90.config(tile_n=columns, edges="overlap") for columns in (256, 128))


def spans(finals, layer=LAYER):
    return DispatchTable(layer, "sm90", STAND_IN.model, finals=finals).spans()


def test_a_kernel_is_dropped_where_it_starts_another_wave():
    # 128x256 tiles fill 132 SMs once at 1,024 rows, and twice up to 2,048.
    found = spans({1024: FinalTimes({WIDE: 50}, 55), 2048: FinalTimes({WIDE: 100}, 110)})
    assert [span.config_id for span in found] == [WIDE.id, None, WIDE.id]
    assert found[0] == (1024, 1024, WIDE.id) and 1600 < found[2].first < 2000


def test_between_two_sizes_only_a_kernel_that_was_timed_at_both_serves():
    found = spans({1: FinalTimes({WIDE: 8, NARROW: 9}, 20), 16: FinalTimes({NARROW: 9}, 20)})
    assert found == [(1, 1, WIDE.id), (2, 16, NARROW.id)]


@pytest.mark.parametrize(("high", "a_major"), [(129, "k"), (128, "m")])
def test_far_sizes_and_m_major_ones_speak_only_for_themselves(high, a_major):
    finals = {m: FinalTimes({WIDE: 1}, 20) for m in (64, high)}
    layer = LAYER._replace(operation=Dense(a_major=a_major))
    assert spans(finals, layer) == [(64, 64, WIDE.id), (high, high, WIDE.id)]


def test_a_final_of_other_kernels_speaks_only_for_its_own_size():
    finals = {m: FinalTimes({WIDE: 10}, 20) for m in (1, 16, 32, 64)}
    finals[32] = FinalTimes({NARROW: 9}, 20)
    assert spans(finals) == [(1, 31, WIDE.id), (32, 32, NARROW.id), (33, 64, WIDE.id)]


def test_a_kernel_that_fills_its_edges_is_not_trusted_at_ragged_sizes():
    filling = SM90.config()
    finals = {m: FinalTimes({filling: 10}, 20) for m in (1, 16, 32)}
    assert spans(finals) == [(1, 16, filling.id), (32, 32, filling.id)]


def test_the_contenders_of_a_gap_are_close_to_the_best_and_timed_on_both_sides():
    slow, new = (SM90.config(edges="overlap", stages=stages) for stages in (2, 3))
    close = SM90.config(edges="overlap", prefetch=2)
    times_us = {WIDE: 10, close: 10.3, slow: 20}
    finals = {64: FinalTimes(times_us, 5), 128: FinalTimes(times_us | {new: 1}, 5)}
    table = DispatchTable(LAYER, "sm90", STAND_IN.model, finals=finals)
    assert table.contenders((64, 128), 1.06) == [WIDE, close]
    assert table.contenders((64, 128), 1.01) == [WIDE]
    table.failed.add(WIDE)
    assert table.contenders((64, 128), 1.06) == [close]


def test_ours_runs_where_cublas_cannot():
    assert spans({m: FinalTimes({WIDE: 10}, None) for m in (1, 3)}) == [(1, 3, WIDE.id)]


def test_a_kernel_that_failed_at_one_m_serves_none(db):
    with made_up_job(db, LAYER.at(16).shape) as job:
        for config, time_us in ((WIDE, 10), (NARROW, 11)):
            job.measured(config, time_us)
        job.final((20,) * 21, {WIDE: 10, NARROW: 11})
    with made_up_job(db, LAYER.at(999).shape) as job:
        job.failed(WIDE, FAULT)
    with made_up_job(db, LAYER.at(32).shape) as job:
        job.measured(NARROW, 1, version="older source")
    with reading(db) as connection:
        dispatch = DispatchTable(LAYER, "sm90", STAND_IN.model).read(Outcomes(connection))
    assert dispatch.spans() == [(16, 16, NARROW.id)]


@given(st.lists(st.integers(1, 300) | st.integers(1, MAX_TOKENS), min_size=2, max_size=2))
def test_a_ranges_ladder_leaves_no_m_uncovered(ends):
    tokens = TokenRange(*sorted(ends))
    found = spans({m: FinalTimes({WIDE: m}, 1.05 * m) for m in tokens.ladder})
    assert (found[0].first, found[-1].last) == tokens
    assert all(below.last + 1 == above.first for below, above in pairwise(found))


def test_a_kernel_that_was_slower_at_a_smaller_size_serves_only_where_it_was_timed():
    erratic = SM90.config(edges="overlap", prefetch=2)
    finals = {
        m: FinalTimes({erratic: us, WIDE: 50}, 60) for m, us in ((145, 56), (161, 48), (192, 48))
    }
    served = [(span.first, span.last) for span in spans(finals) if span.config_id == erratic.id]
    assert served == [(161, 161), (192, 192)]
