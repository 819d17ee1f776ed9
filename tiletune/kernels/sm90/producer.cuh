// The one thread that feeds the pipeline. TMA fills what lies outside the matrices with zeros.

// This CTA's share of the lines of a tile that kSharers CTAs all need.
template <class Tile, int kSharers>
struct Share {
  const TensorMap& map;
  int first_line;
  u16 sharers;

  DEVICE Share(const TensorMap& map, int index, u16 sharers)
      : map(map), first_line(index * (Tile::kLines / kSharers)), sharers(sharers) {}

  DEVICE Box box(int batch, int row, int k, int slab) const {
    return {(Tile::kIsKMajor ? k : row) + slab * kSlabWidth,
            (Tile::kIsKMajor ? row : k) + first_line, batch};
  }

  DEVICE void load(u32 tile, int batch, int row, int k, u32 barrier) const {
#pragma unroll
    for (int slab = 0; slab < Tile::kSlabs; ++slab) {
      const u32 to = tile + slab * Tile::kSlabBytes + first_line * kSwizzleBytes;
      if constexpr (kSharers == 1) {
        tma_load(to, map, box(batch, row, k, slab), barrier);
      } else {
        tma_multicast(to, map, box(batch, row, k, slab), barrier, sharers);
      }
    }
  }

  DEVICE void prefetch(int batch, int row, int k) const {
#pragma unroll
    for (int slab = 0; slab < Tile::kSlabs; ++slab)
      tma_prefetch_to_l2(map, box(batch, row, k, slab));
  }
};

using ShareOfA = Share<TileA, kClusterN>;
using ShareOfB = Share<TileB, kClusterM>;

// Clusters that need the same lines take turns, since a prefetch costs TMA as much as a load.
DEVICE void prefetch_first_tiles(const Scheduler& scheduler, const ShareOfA& a, const ShareOfB& b) {
  constexpr u32 kClustersAcrossAWave = 8;
  const u32 rows = min(scheduler.clusters_m, kClustersAcrossAWave);
  const u32 columns = min(scheduler.clusters_n, kClustersAcrossAWave);
  const u32 tiles = min(kPrefetchTiles, scheduler.k_tiles);
  const Place origin = scheduler.origin();
#pragma unroll 1
  for (u32 tile = origin.n / (kTileN * kClusterN) % columns; tile < tiles; tile += columns) {
    a.prefetch(origin.batch, origin.m, (scheduler.first_k_tile + tile) * kTileK);
  }
#pragma unroll 1
  for (u32 tile = origin.m / (kTileM * kClusterM) % rows; tile < tiles; tile += rows) {
    b.prefetch(origin.batch, origin.n, (scheduler.first_k_tile + tile) * kTileK);
  }
}

DEVICE void produce(Pipeline pipeline, Scheduler scheduler, const TensorMap& a_map,
                    const TensorMap& b_map) {
  const TileCoord place = place_in_cluster();
  u16 same_rows = 0;
  for (int n = 0; n < kClusterN; ++n) same_rows |= 1 << (n * kClusterM + place.m);
  const u16 same_columns = ((1 << kClusterM) - 1) << (place.n * kClusterM);
  const ShareOfA a(a_map, place.n, same_rows);
  const ShareOfB b(b_map, place.m, same_columns);
  const int first_k = scheduler.first_k_tile * kTileK;
  const int end_k = first_k + scheduler.k_tiles * kTileK;
#if OVERLAPPING_EDGES
  // Of an A with fewer rows than the tile, the box takes only those, and the others idle.
  constexpr int kShareLines = TileA::kLines / kClusterN;
  const int lines = kAIsKMajor ? min(scheduler.rows, kTileM) : TileA::kLines;
  const int loaded_lines = ceil_div(lines, kShareLines) * min(lines, kShareLines);
  const u32 stage_bytes = loaded_lines * TileA::kSlabs * kSwizzleBytes + TileB::kBytes;
#endif

  // Safe before the previous kernel ends: whatever it still writes also goes through L2.
  if constexpr (kPrefetchTiles > 0) prefetch_first_tiles(scheduler, a, b);
  wait_for_previous_kernel();
  let_next_kernel_start();

  for (; scheduler.has_tile(); scheduler.advance()) {
    const Place origin = scheduler.origin();
#pragma unroll 1
    for (int k = first_k; k < end_k; k += kTileK, pipeline.advance()) {
      pipeline.wait_until_empty();
      const u32 full = pipeline.full_barrier();
#if OVERLAPPING_EDGES
      barrier_arrive_and_expect(full, stage_bytes);
      if (a.first_line < lines) a.load(pipeline.a_tile(), origin.batch, origin.m, k, full);
#else
      barrier_arrive_and_expect(full, kStageBytes);
      a.load(pipeline.a_tile(), origin.batch, origin.m, k, full);
#endif
      b.load(pipeline.b_tile(), origin.batch, origin.n, k, full);
    }
  }

  // The CTA must outlive the last arrival of its neighbours at its barriers.
  if constexpr (kClusterSize > 1) {
#pragma unroll 1
    for (int i = 0; i < kStages; ++i, pipeline.advance()) pipeline.wait_until_empty();
  }
}
