// The one thread that claims the tiles and loads their weights: by TMA, with the expert as the
// batch coordinate, or as the packed blocks of 4-bit weights.

#pragma once

#include "producer.cuh"
#include "tile_queue.cuh"

#ifdef PACKED_WEIGHTS
static_assert(kClusterSize == 1 && Config::kConsumerGroups == 1,
              "packed weights take neither multicast nor ping-pong");
#define WEIGHTS_PARAMETER const u8* weights

DEVICE PackedWeights weights_of(const u8* blocks, const Extents& extents, bool evict_first) {
  return PackedWeights(blocks, extents.rows * (kGated ? 2 : 1), extents.k, evict_first);
}

DEVICE void prefetch_weights_map(const u8*) {}

DEVICE void load_stage(const Pipeline& pipeline, const PackedWeights& weights, Tile tile, u32 k) {
  const u32 full = pipeline.full_barrier();
  mbarrier_arrive_expect_tx(full, PackedWeights::kLoadedBytes);
  weights.of_expert(tile.expert).load(pipeline.a_tile(), tile.column, k / Config::kTileK, full);
}
#else
#define WEIGHTS_PARAMETER const __grid_constant__ TensorMap weights

DEVICE SliceOfA weights_of(const TensorMap& map, const Extents& extents, bool evict_first) {
  return slice_of_a({map, map, evict_first}, extents);
}

DEVICE void prefetch_weights_map(const TensorMap& map) { tma_prefetch_map(map); }

DEVICE void load_stage(const Pipeline& pipeline, const SliceOfA& weights, Tile tile, int k) {
  mbarrier_arrive_expect_tx(pipeline.full_barrier(), TileA::kBytes);
  weights.load(pipeline.a_tile(), tile.expert, tile.column, k, pipeline.full_barrier());
}
#endif

template <class Weights>
DEVICE void load_weights(Pipeline pipeline, SpanList* list, ExpertIds ids, bool is_sorted,
                         const Weights& weights, const Extents& extents) {
  if constexpr (Layer::kRole != Role::kDown) griddepcontrol_wait();
  griddepcontrol_launch_dependents();
  const bool claims_tiles = blockIdx.x % kClusterSize == 0;
  TileClaims claims(list, ids, is_sorted, extents.rows);
  TileQueue queue(pipeline);
  while (true) {
    if (claims_tiles) queue.push(claims.current());
    Tile tile;
    if (!queue.pop(tile)) break;
#pragma unroll 1
    for (int k = 0; k < extents.k; k += Config::kTileK, pipeline.advance()) {
      pipeline.wait_until_empty();
      load_stage(pipeline, weights, tile, k);
    }
    if (claims_tiles) claims.advance();
  }
  // In ping-pong each consumer group reads every other slot.
  if (Config::kConsumerGroups > 1 && claims_tiles) queue.push(end_of_queue());

  // The CTA must outlive the last arrival of its neighbours at its barriers.
  if constexpr (kClusterSize > 1) {
#pragma unroll 1
    for (int i = 0; i < Config::kStages; ++i, pipeline.advance()) pipeline.wait_until_empty();
  }
}
