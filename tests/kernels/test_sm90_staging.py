import re

from hypothesis import given
from hypothesis import strategies as st

from tiletune.kernels import FAMILIES
from tiletune.kernels.sm90.staging import CHUNK_ROWS, plan_staging
from tiletune.model.problems.kinds.dense import Dense

SM90 = FAMILIES["sm90"]
WIDTHS = st.integers(1, 32).map(lambda n: 8 * n)


@given(
    WIDTHS,
    st.integers(1, 4),
    st.sampled_from([4, 8, 12, 16]),
    st.sampled_from([(2, False), (4, False), (2, True)]),
    st.integers(-9999, 200_000),
)
def test_staging_fits_wherever_the_smallest_would(atom_n, atoms, warps, form, room):
    out_bytes, transposed = form
    staging, smallest = (
        plan_staging(atom_n, atoms, warps, out_bytes, each, transposed) for each in (room, 0)
    )
    assert staging.bytes <= max(room, smallest.bytes)
    assert staging.bytes % 1024 == 0
    assert transposed or atom_n % staging.chunk_n == 0
    # TMA reads each chunk from a multiple of 128 bytes.
    assert CHUNK_ROWS * staging.chunk_n * out_bytes % 128 == 0


def test_a_width_with_no_wide_swizzle_is_stored_in_one_box_if_there_is_room():
    assert plan_staging(104, 1, 8, 2, 32 * 1024, False).chunk_n == 104
    assert plan_staging(104, 1, 8, 2, 8 * 1024, False).chunk_n == 8


@given(
    WIDTHS,
    st.integers(1, 5),
    st.sampled_from(["1x1x1", "2x1x1"]),
    st.sampled_from([("no", "none"), ("no", "swiglu"), ("yes", "none"), ("yes", "swiglu")]),
)
def test_the_launch_has_the_shared_memory_that_the_kernel_lays_out(tile_n, stages, layout, form):
    swap_ab, epilogue = form
    config = SM90.config(
        tile_m=256, tile_n=tile_n, stages=stages, atom_layout=layout, swap_ab=swap_ab
    )
    kernel = SM90.kernel(config, "sm90", Dense(epilogue=epilogue))
    k = {
        name: int(n)
        for name, n in re.findall(r"static constexpr int k(\w+) = (\d+);", kernel.source)
    }
    # kStagingBytes of epilogue.cuh, then the stages and their two mbarriers.
    chunks = 4 * k["WarpgroupsM"] * k["StagedGroups"] * k["GroupChunks"]
    staging = -(-chunks * 16 * k["ChunkN"] * 2 // 1024) * 1024
    assert kernel.launch.shared_bytes == staging + stages * ((256 + tile_n) * 128 + 16)
    box = kernel.launch.arguments[2]
    assert (box.operand, box.box_rows * box.box_columns) == ("d", 16 * k["ChunkN"])
