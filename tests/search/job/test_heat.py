import pytest

from tiletune.kernels import FAMILIES
from tiletune.search.job.finals.heat import MOST_CANDIDATES, choose_candidates
from tiletune.search.job.history import Leader


def placed(time_us, was_finalist=False, **knobs):
    return FAMILIES["sm90"].config(**knobs), Leader(time_us, "", was_finalist)


def entered_times(leading):
    leaders = dict(leading)
    return [leaders[config].time_us for config in choose_candidates(leaders, FAMILIES)]


def test_a_config_that_was_clearly_slower_in_the_search_stays_out():
    times = [23.9, 23.9, 24.0, 24.0, 25.0, 25.6, 26.6]
    assert entered_times([placed(t, tile_n=8 * i + 8) for i, t in enumerate(times)]) == times[:5]


def test_one_lucky_time_does_not_keep_the_others_out():
    times = [170, 199, 200, 201, 202]
    assert entered_times([placed(t, tile_n=8 * i + 8) for i, t in enumerate(times)]) == times


def test_variations_of_one_cut_do_not_crowd_out_another():
    alike = [placed(250 + group / 100, cta_group=group) for group in range(1, 70)]
    entered = entered_times([*alike, placed(256, schedule="pingpong")])
    assert len(entered) == MOST_CANDIDATES
    assert entered[:4] == [250.01, 250.02, 256, 250.03]


def test_the_last_finalists_enter_again_however_slow():
    assert entered_times([placed(900, was_finalist=True), placed(100, stages=3)]) == [900, 100]


@pytest.mark.parametrize(("timed", "places"), [(6, 6), (16, 8), (40, 20), (100, MOST_CANDIDATES)])
def test_a_short_search_gets_a_short_final(timed, places):
    times = [100 + i / 100 for i in range(timed)]
    leading = [placed(t, cta_group=i + 1) for i, t in enumerate(times)]
    assert entered_times(leading) == times[:places]


def test_the_last_finalists_leave_as_many_places_for_new_configs():
    old = [placed(101, was_finalist=True, cta_group=group) for group in range(1, 9)]
    new = [placed(100, cta_group=group) for group in range(9, 17)]
    assert sorted(entered_times(old + new)) == [100] * 8 + [101] * 8
