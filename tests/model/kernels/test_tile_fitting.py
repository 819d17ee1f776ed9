from math import ceil

from hypothesis import given
from hypothesis import strategies as st

from tiletune.model.kernels.kernel import FittedTensorMap, Launch
from tiletune.model.kernels.tile_fitting import fitted_rows
from tiletune.model.problems.problem import Problem

WIDTHS = st.lists(st.integers(1, 32).map(lambda n: 8 * n), min_size=2, max_size=2).map(sorted)
FITTED = Launch("gemm", (), 384, (256, 128), least_tile_rows=192)


@given(st.integers(1, 20_000), WIDTHS, st.integers(1, 300), st.integers(1, 132))
def test_the_rows_are_the_fewest_that_need_no_more_waves(rows, widths, across, at_once):
    def waves(tile_rows):
        return ceil(ceil(rows / tile_rows) * across / at_once)

    least, most = widths
    chosen = fitted_rows(rows, least, most, across, at_once)
    assert chosen in range(least, most + 1, 8)
    assert chosen == least or waves(chosen - 8) > waves(chosen)
    assert waves(chosen) * chosen <= waves(most) * most


def test_a_launch_fills_its_last_wave():
    # 32 tiles cover N, so two waves of 132 hold eight along M.
    problem = Problem.parse("1600x4096x4096")
    assert FITTED.tile_rows_at(problem, 132) == 200
    assert FITTED.ctas_to_cover(problem, 200) == 256
    assert FITTED.tile_rows_at(Problem.parse("2048x4096x4096"), 132) == 256


def test_a_launch_with_no_least_rows_keeps_its_tile():
    assert Launch("gemm", (), 384, (256, 128)).tile_rows_at(Problem.parse("9x9x8"), 132) == 256


@given(st.integers(1, 32), st.integers(1, 8), st.sampled_from([16, 32, 64, 128]))
def test_the_boxes_of_a_multicast_cover_the_tile_and_start_on_128_bytes(eights, sharers, width):
    rows = FittedTensorMap("a", 256, width // 2, width, sharers).rows_of_box(1, 8 * eights)
    assert rows * width % 128 == 0
    assert (rows - 128 // width) * sharers < 8 * eights <= rows * sharers
