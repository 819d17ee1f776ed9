// Hands each cluster its work. The producer and the consumers each walk the same sequence.
//
// The grid is persistent: x counts the clusters that work on different tiles at once, and y the
// splits of K.

#pragma once

#include "extents.cuh"
#include "tile_order.cuh"

constexpr int kClusterSize = Config::kClusterM * Config::kClusterN;
static_assert(kClusterSize <= 8, "only clusters of up to 8 CTAs are portable");

// The first load waits for a chain of divisions, and this kind takes a third as long. It is exact
// for values under 2^20, such as a CTA's index: there, fp32's error is less than the added half.
struct QuickDivision {
  static DEVICE u32 quotient(u32 value, u32 divisor) {
    float reciprocal;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(reciprocal) : "f"(float(divisor)));
    return u32((value + 0.5f) * reciprocal);
  }
};

// This CTA's coordinates in its cluster. Ranks run along M first.
DEVICE TileCoord coord_in_cluster() {
  const int rank = blockIdx.x % kClusterSize;
  return {rank % Config::kClusterM, rank / Config::kClusterM};
}

// A launch has fewer than kSplits where their partial sums would not fit in the workspace.
DEVICE u32 split_count() { return Config::kSplits > 1 ? gridDim.y : 1; }

// In the order in which clusters start.
DEVICE u32 cluster_index() {
  return (blockIdx.x + (Config::kSplits > 1 ? blockIdx.y * gridDim.x : 0)) / kClusterSize;
}

// A tile may lie wholly outside D: its CTA still loads its share for the rest of the cluster.
struct Scheduler {
  Extents extents;
  TileOrder order;
  u32 index, split, clusters_m, clusters_n;
  int first_k_tile, k_tiles;
  TileOrigin origin;

  DEVICE Scheduler(Extents extents, TileOrder order) : extents(extents), order(order) {
    // Clusters that start one after another take the splits of one tile.
    const u32 splits = split_count();
    index =
        Config::kSplits > 1 ? QuickDivision::quotient(cluster_index(), splits) : cluster_index();
    split = cluster_index() - index * splits;
    clusters_m = ceil_div(extents.rows, kResultRows * Config::kClusterM);
    clusters_n = (extents.columns - 1u) / (extents.tile_width() * Config::kClusterN) + 1;
    const u32 all = ceil_div(extents.k, Config::kTileK);
    first_k_tile = all / splits * split + min(split, all % splits);
    k_tiles = all / splits + (split < all % splits);
    origin = locate<QuickDivision>();
  }

  DEVICE bool has_tile() const { return index < clusters_m * clusters_n * extents.batches; }

  DEVICE void advance(u32 tiles = 1) {
    index += tiles * (gridDim.x / kClusterSize);
    if (has_tile()) origin = locate<IntegerDivision>();
  }

  template <class Division>
  DEVICE TileOrigin locate() const {
    const u32 per_batch = clusters_m * clusters_n, batch = Division::quotient(index, per_batch);
    const TileCoord cluster =
        ordered_tile<Division>(order, index - batch * per_batch, clusters_m, clusters_n);
    const TileCoord in_cluster = coord_in_cluster();
    const TileOrigin tile{int(batch), (cluster.m * Config::kClusterM + in_cluster.m) * kResultRows,
                          (cluster.n * Config::kClusterN + in_cluster.n) * extents.tile_width()};
    // With beta, C may be D, which the neighbouring tile has already changed.
    return Config::kOverlapsEdges && !Config::kHasBeta ? moved_inward(tile) : tile;
  }

  // TMA takes about three times as long to fill a line with zeros as to load it. So a tile that
  // would overhang moves inward, and stores some of its neighbour's values again.
  DEVICE TileOrigin moved_inward(TileOrigin tile) const {
    // A span of block scales must stay within a block, and a pair of columns must stay aligned.
    constexpr int kColumnStep = Config::kBlockScales                       ? Config::kSpanN
                                : Config::kSplits > 1 && !Config::kSwapped ? 2
                                                                           : 1;
    const int last_n = max(0, extents.columns - extents.tile_width());
    return {tile.batch, min(tile.m, max(0, extents.rows - kResultRows)),
            last_n % kColumnStep ? tile.n : min(tile.n, last_n)};
  }
};
