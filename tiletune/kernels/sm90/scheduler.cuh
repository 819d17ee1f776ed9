// Hands each cluster its work. The producer and the consumers each walk the same sequence.
//
// With split-K, kSplits neighbouring clusters take the same tiles, each its own range of K.

constexpr int kClusterSize = kClusterM * kClusterN;

// This CTA's place in its cluster. Ranks run along M first.
DEVICE TileCoord place_in_cluster() {
  const int rank = blockIdx.x % kClusterSize;
  return {rank % kClusterM, rank / kClusterM};
}

DEVICE u32 own_split() { return blockIdx.x / kClusterSize % kSplits; }

// A tile may lie wholly outside D: its CTA still loads its share for the rest of the cluster.
struct Scheduler {
  u32 index, clusters_m, clusters_n, count;
  int first_k_tile, k_tiles;
#if OVERLAPPING_EDGES
  // TMA takes about three times as long to fill a line with zeros as to load it. So a tile that
  // would overhang moves inward, and stores some of its neighbour's values again.
  int rows, columns;

  DEVICE Place moved_inward(Place tile) const {
    // C may be D, which the neighbour has changed.
    if constexpr (kHasBeta) return tile;
    const int last_n = max(0, columns - kTileN);
    return {tile.batch, min(tile.m, max(0, rows - kTileM)),
            last_n % kColumnStep ? tile.n : min(tile.n, last_n)};
  }
#endif

  DEVICE Scheduler(int m, int n, int k, int batches)
      : index(blockIdx.x / (kClusterSize * kSplits)),
        clusters_m(ceil_div(m, kTileM * kClusterM)),
        clusters_n(ceil_div(n, kTileN * kClusterN)),
        count(clusters_m * clusters_n * batches) {
#if OVERLAPPING_EDGES
    rows = m, columns = n;
#endif
    const u32 all = ceil_div(k, kTileK), split = own_split();
    first_k_tile = all / kSplits * split + min(split, all % kSplits);
    k_tiles = all / kSplits + (split < all % kSplits);
  }

  DEVICE bool has_tile() const { return index < count; }

  DEVICE void advance() { index += gridDim.x / (kClusterSize * kSplits); }

  // The tile's first element.
  DEVICE Place origin() const {
    const u32 per_batch = clusters_m * clusters_n;
    const TileCoord cluster = ordered_tile(index % per_batch, clusters_m, clusters_n);
    const TileCoord place = place_in_cluster();
#if OVERLAPPING_EDGES
    return moved_inward({int(index / per_batch), (cluster.m * kClusterM + place.m) * kTileM,
                         (cluster.n * kClusterN + place.n) * kTileN});
#else
    return {int(index / per_batch), (cluster.m * kClusterM + place.m) * kTileM,
            (cluster.n * kClusterN + place.n) * kTileN};
#endif
  }
};
