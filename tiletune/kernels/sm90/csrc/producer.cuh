// The one thread that feeds the pipeline. TMA fills what lies outside the matrices with zeros.

#pragma once

#include "scale_loads.cuh"

// The operands, and whether L2 should drop them first.
struct Inputs {
  const TensorMap &a, &b;
  bool evict_first;
};

// The lines that this CTA loads, and multicasts, of a tile that kSharers CTAs all need.
template <class Tile, int kSharers, bool kIsGated>
struct MulticastSlice {
  // A box cannot hold lines of both the gate and up.
  static constexpr int kBoxes = kIsGated && kSharers == 1 ? 2 : 1;
  static constexpr int kMostLines = Tile::kLines / kSharers;
  static_assert(Tile::kLines % kSharers == 0, "each CTA of a multicast loads an equal slice");
  static_assert(!kIsGated || (Tile::kIsKMajor && kSharers * kBoxes % 2 == 0),
                "the gate and up must each be whole boxes");

  const TensorMap& map;
  int first_line, up_rows_from;
  u16 sharers;
  bool evict_first;

  DEVICE int line(int part) const { return first_line + part * (kMostLines / kBoxes); }

  DEVICE Box box(int batch, int row, int k, int part, int slab) const {
    constexpr int kHalf = Tile::kLines / 2;
    const int skipped = kIsGated && line(part) >= kHalf ? up_rows_from - kHalf : 0;
    return {(Tile::kIsKMajor ? k : row) + slab * kSlabWidth,
            (Tile::kIsKMajor ? row : k) + line(part) + skipped, batch};
  }

  DEVICE void load(u32 tile, int batch, int row, int k, u32 barrier) const {
#pragma unroll
    for (int i = 0; i < kBoxes * Tile::kSlabs; ++i) {
      const int part = i / Tile::kSlabs, slab = i % Tile::kSlabs;
      const u32 to = tile + slab * Tile::kSlabBytes + line(part) * Config::kSwizzleBytes;
      if constexpr (kSharers == 1) {
        tma_load(to, map, box(batch, row, k, part, slab), barrier, evict_first);
      } else {
        tma_multicast(to, map, box(batch, row, k, part, slab), barrier, sharers, evict_first);
      }
    }
  }

  DEVICE void prefetch(int batch, int row, int k) const {
#pragma unroll
    for (int i = 0; i < kBoxes * Tile::kSlabs; ++i) {
      tma_prefetch_to_l2(map, box(batch, row, k, i / Tile::kSlabs, i % Tile::kSlabs), evict_first);
    }
  }
};

using SliceOfA = MulticastSlice<TileA, Config::kClusterN, kGatesRows>;
using SliceOfB = MulticastSlice<TileB, Config::kClusterM, kGatesColumns>;

// With swap_ab, the box of B is the launch's width, shared out. TMA needs each slice to start
// on 128 bytes.
DEVICE int lines_of_b_slice(const Extents& extents) {
  if constexpr (!Config::kSwapped) return SliceOfB::kMostLines;
  constexpr int kStep = 128 / Config::kSwizzleBytes;
  return ceil_div(extents.tile_width(), kStep * Config::kClusterM) * kStep;
}

DEVICE SliceOfA slice_of_a(const Inputs& inputs, const Extents& extents) {
  const TileCoord in_cluster = coord_in_cluster();
  u16 same_rows = 0;
  for (int n = 0; n < Config::kClusterN; ++n) {
    same_rows |= 1 << (n * Config::kClusterM + in_cluster.m);
  }
  return {inputs.a, in_cluster.n * SliceOfA::kMostLines, extents.rows, same_rows,
          inputs.evict_first};
}

DEVICE SliceOfB slice_of_b(const Inputs& inputs, const Extents& extents) {
  const TileCoord in_cluster = coord_in_cluster();
  const u16 same_columns = ((1 << Config::kClusterM) - 1) << (in_cluster.n * Config::kClusterM);
  return {inputs.b, in_cluster.m * lines_of_b_slice(extents), extents.columns, same_columns,
          inputs.evict_first};
}

// Safe before the previous kernel ends: whatever it still writes also goes through L2. Clusters
// that need the same lines take turns, since a prefetch costs TMA as much as a load.
DEVICE void prefetch_first_tiles(const Scheduler& scheduler, const Inputs& inputs, int k_tiles) {
  // Of the clusters that share lines, a power of two take turns, which needs no division.
  const auto turns_among = [](u32 clusters) { return 1u << (31 - __clz(min(clusters, 8))); };
  const u32 rows = turns_among(scheduler.clusters_m), columns = turns_among(scheduler.clusters_n);
  const u32 tiles = min(k_tiles, scheduler.k_tiles);
  const SliceOfA a = slice_of_a(inputs, scheduler.extents);
  const SliceOfB b = slice_of_b(inputs, scheduler.extents);
  const TileOrigin origin = scheduler.origin;
  const u32 row = origin.m / (kResultRows * Config::kClusterM);
  const u32 width = scheduler.extents.tile_width() * Config::kClusterN;
  const u32 column = QuickDivision::quotient(origin.n, width);
#pragma unroll 1
  for (u32 tile = 0; tile < tiles; ++tile) {
    const int k = (scheduler.first_k_tile + tile) * Config::kTileK;
    if (((tile ^ column) & (columns - 1)) == 0) a.prefetch(origin.batch, origin.m, k);
    if (((tile ^ row) & (rows - 1)) == 0) b.prefetch(origin.batch, origin.n, k);
  }
}

template <bool kLoadsScales>
DEVICE void produce(Pipeline pipeline, Scheduler scheduler, const Inputs& inputs,
                    const GlobalScales& scales) {
  const Extents& extents = scheduler.extents;
  const SliceOfA a = slice_of_a(inputs, extents);
  const SliceOfB b = slice_of_b(inputs, extents);
  const int first_k = scheduler.first_k_tile * Config::kTileK;
  const int end_k = first_k + scheduler.k_tiles * Config::kTileK;
  // Of an A with fewer rows than the tile, the box takes only those, and the others idle.
  constexpr bool kShrinksA = Config::kOverlapsEdges && Config::kAIsKMajor && !Config::kSwapped;
  constexpr int kSliceLines = SliceOfA::kMostLines;
  const int lines = kShrinksA ? min(extents.rows, Config::kTileM) : TileA::kLines;
  const int a_lines = ceil_div(lines, kSliceLines) * min(lines, kSliceLines);
  const int b_lines = lines_of_b_slice(extents) * Config::kClusterM;
  const u32 stage_bytes =
      (a_lines * TileA::kSlabs + b_lines * TileB::kSlabs) * Config::kSwizzleBytes;

  griddepcontrol_wait();
  griddepcontrol_launch_dependents();

  for (; scheduler.has_tile(); scheduler.advance()) {
    const TileOrigin origin = scheduler.origin;
#pragma unroll 1
    for (int k = first_k; k < end_k; k += Config::kTileK, pipeline.advance()) {
      const u32 full = pipeline.full_barrier();
      const auto load_tiles = [&] {
        if (!kShrinksA || a.first_line < lines) {
          a.load(pipeline.a_tile(), origin.batch, origin.m, k, full);
        }
        b.load(pipeline.b_tile(), origin.batch, origin.n, k, full);
      };
      if constexpr (kLoadsScales) {
        const StageScales of_stage(scales, origin, k);
        pipeline.wait_until_empty();
        load_tiles();
        // The arrival comes last, since it releases B's scales to the consumers.
        mbarrier_arrive_expect_tx(full, stage_bytes + of_stage.store(pipeline));
      } else {
        pipeline.wait_until_empty();
        mbarrier_arrive_expect_tx(full, stage_bytes);
        load_tiles();
      }
    }
  }

  // The CTA must outlive the last arrival of its neighbours at its barriers.
  if constexpr (kClusterSize > 1) {
#pragma unroll 1
    for (int i = 0; i < Config::kStages; ++i, pipeline.advance()) pipeline.wait_until_empty();
  }
}
