"""A Hopper GEMM in CuTe DSL, with TMA loads and WGMMA: d[m,n] = a[m,k] · b[n,k]ᵀ."""

import cutlass
from cuda.bindings.driver import CUstream
from cutlass import cute
from cutlass.cute.nvgpu import cpasync, warpgroup
from cutlass.cute.runtime import from_dlpack


class HopperGemm:
    """The first warp issues the loads, between its own share of the multiplies."""

    def __init__(self, tile, atom_layout, swizzle, stages):
        self.tile, self.atom_layout, self.swizzle, self.stages = tile, atom_layout, swizzle, stages

    @cute.jit
    def __call__(self, a: cute.Tensor, b: cute.Tensor, d: cute.Tensor, stream: CUstream):
        (tile_m, tile_n, tile_k), (groups_m, groups_n) = self.tile, self.atom_layout
        k_major = cute.nvgpu.OperandMajorMode.K
        instruction = warpgroup.MmaF16BF16Op(
            a.element_type,
            cutlass.Float32,
            (64, tile_n // groups_n, 16),
            warpgroup.OperandSource.SMEM,
            k_major,
            k_major,
        )
        mma = cute.make_tiled_mma(instruction, (groups_m, groups_n, 1))
        kind = getattr(warpgroup.SmemLayoutAtomKind, self.swizzle)
        atom = warpgroup.make_smem_layout_atom(kind, a.element_type)
        a_layout = cute.tile_to_shape(atom, (tile_m, tile_k, self.stages), (0, 1, 2))
        b_layout = cute.tile_to_shape(atom, (tile_n, tile_k, self.stages), (0, 1, 2))
        load = cpasync.CopyBulkTensorTileG2SOp()
        a_copy, a_coordinates = cpasync.make_tiled_tma_atom(load, a, a_layout, (tile_m, tile_k))
        b_copy, b_coordinates = cpasync.make_tiled_tma_atom(load, b, b_layout, (tile_n, tile_k))
        self.dtype = a.element_type
        self.kernel(
            a_copy, a_coordinates, a_layout, b_copy, b_coordinates, b_layout, d, mma
        ).launch(
            grid=(d.shape[0] // tile_m, d.shape[1] // tile_n, 1),
            block=(128 * groups_m * groups_n, 1, 1),
            stream=stream,
        )

    @cute.kernel
    def kernel(
        self,
        a_copy: cute.CopyAtom,
        a: cute.Tensor,
        a_layout: cute.ComposedLayout,
        b_copy: cute.CopyAtom,
        b: cute.Tensor,
        b_layout: cute.ComposedLayout,
        d: cute.Tensor,
        mma: cute.TiledMma,
    ):
        (tile_m, tile_n, tile_k), stages = self.tile, self.stages
        thread, _, _ = cute.arch.thread_idx()
        row, column, _ = cute.arch.block_idx()
        is_loader = cute.arch.make_warp_uniform(cute.arch.warp_idx()) == 0

        memory = cutlass.memory.SmemAllocator()
        a_shared = memory.allocate_tensor(self.dtype, a_layout.outer, 1024, a_layout.inner)
        b_shared = memory.allocate_tensor(self.dtype, b_layout.outer, 1024, b_layout.inner)
        full = memory.allocate_array(cutlass.Int64, stages)
        if thread == 0:
            for stage in cutlass.range_constexpr(stages):
                cute.arch.mbarrier_init(full + stage, 1)
            cute.arch.mbarrier_init_fence()
        cute.arch.sync_threads()

        a_target, a_source = partition(a_copy, a_shared, a, (tile_m, tile_k), row)
        b_target, b_source = partition(b_copy, b_shared, b, (tile_n, tile_k), column)
        copies = (a_copy, a_source, a_target), (b_copy, b_source, b_target)
        k_tiles = cute.size(a_source, mode=[1])
        if is_loader:
            for first in range(cutlass.min(stages, k_tiles)):
                self.load(copies, full, first)

        mine = mma.get_slice(thread)
        d_mine = mine.partition_C(cute.local_tile(d, (tile_m, tile_n), (row, column)))
        a_fragments = mma.make_fragment_A(mine.partition_A(a_shared))
        b_fragments = mma.make_fragment_B(mine.partition_B(b_shared))
        accumulators = cute.make_rmem_tensor(d_mine.shape, cutlass.Float32)
        accumulators.fill(0.0)
        mma.set(warpgroup.Field.ACCUMULATE, True)
        for k_tile in range(k_tiles):
            cute.arch.mbarrier_wait(full + k_tile % stages, k_tile // stages % 2)
            warpgroup.fence()
            for k_block in cutlass.range_constexpr(tile_k // 16):
                at = None, None, k_block, k_tile % stages
                cute.gemm(mma, accumulators, a_fragments[at], b_fragments[at], accumulators)
            warpgroup.commit_group()
            # Once every warpgroup has finished the tile before, its stage can be filled again.
            warpgroup.wait_group(1)
            cute.arch.sync_threads()
            if is_loader and k_tile > 0 and k_tile - 1 + stages < k_tiles:
                self.load(copies, full, k_tile - 1 + stages)
        warpgroup.wait_group(0)

        rounded = cute.make_rmem_tensor(d_mine.shape, d.element_type)
        rounded.store(accumulators.load().to(d.element_type))
        cute.autovec_copy(rounded, d_mine)

    @cute.jit
    def load(self, copies, full, k_tile):
        (tile_m, tile_n, tile_k), stage = self.tile, k_tile % self.stages
        with cute.arch.elect_one():
            cute.arch.mbarrier_arrive_and_expect_tx(full + stage, (tile_m + tile_n) * tile_k * 2)
        for copy, source, target in copies:
            cute.copy(copy, source[None, k_tile], target[None, stage], tma_bar_ptr=full + stage)


def partition(copy, shared, matrix, tile, index):
    """The stages that a TMA copy writes, and the tiles along K that it reads."""
    tiles = cute.local_tile(matrix, tile, (index, None))
    grouped = (cute.group_modes(each, 0, 2) for each in (shared, tiles))
    return cpasync.tma_partition(copy, 0, cute.make_layout(1), *grouped)


def gemm(a, b, d, stream, TILE, ATOM_LAYOUT, SWIZZLE, STAGES):
    tensors = [
        from_dlpack(each, assumed_align=16)
        .mark_layout_dynamic(leading_dim=1)
        .mark_compact_shape_dynamic(mode=1, stride_order=(0, 1), divisibility=8)
        for each in (a, b, d)
    ]
    HopperGemm(TILE, ATOM_LAYOUT, SWIZZLE, STAGES)(*tensors, stream)
