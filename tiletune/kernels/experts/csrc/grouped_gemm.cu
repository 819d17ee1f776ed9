// One GEMM of an expert layer: result[row] = weights[expert of row] * tokens[row]. It is the dense
// kernel with swap_ab: the weights lie along WGMMA's M, and an expert's tokens along its N, so each
// tile is only as wide as its tokens. The pipeline, main loops and epilogue are that kernel's.
//
//   weights thread   claim | TMA 0 | TMA 1 | ... | claim | TMA ...       the expert is the batch
//                      | queue     | full[0]
//   gather warps       +-> rows -> cp.async 0 | cp.async 1 | ...
//                      |           v
//   consumers          +--------> WGMMA 0 | WGMMA 1 | ... | activation, stmatrix, TMA store
//
// The down GEMM starts only after the gate-up GEMM has passed its PDL wait, when the routing is
// final. So it loads its first weights at once, and only its tokens wait.

#include "activation.cuh"
#include "gather.cuh"
#include "producer.cuh"
#include "promotion.cuh"
#include "transposed_epilogue.cuh"

constexpr int kThreads = 32 * kConsumerWarps + 32 + kGatherThreads;
static_assert(Config::kSwapped && Config::kClusterM == 1 && Config::kWarpgroupsN == 1,
              "a CTA gathers its own tokens, and only the weights are multicast");

#ifdef PACKED_WEIGHTS
static_assert(kClusterSize == 1 && Config::kConsumerGroups == 1,
              "packed weights take neither multicast nor ping-pong");
#define WEIGHTS_PARAMETER const u8* weights
constexpr float kSumScale = kUnpackedScale;

DEVICE PackedWeights weights_of(const u8* blocks, const Extents& extents, bool evict_first) {
  return PackedWeights(blocks, extents.rows * (kGated ? 2 : 1), extents.k, evict_first);
}

DEVICE void prefetch_weights_map(const u8*) {}

DEVICE void load_stage(const Pipeline& pipeline, const PackedWeights& weights, Tile tile, u32 k) {
  const u32 full = pipeline.full_barrier();
  mbarrier_arrive_expect_tx(full, PackedWeights::kLoadedBytes);
  weights.of_expert(tile.expert).load(pipeline.a_tile(), tile.column, k / Config::kTileK, full);
}

template <int kWidth>
DEVICE void multiply_unpromoted(Int<kWidth> width, Accumulators& accumulators, Pipeline& pipeline,
                                const OrderBarrier&, TileCoord offset, int k_tiles, int lane) {
  int step = 0;
  multiply_packed_tile(width, accumulators, pipeline, step, offset.m / kAtomM, 0, k_tiles, lane);
}
#else
#define WEIGHTS_PARAMETER const __grid_constant__ TensorMap weights
constexpr float kSumScale = 1;

DEVICE SliceOfA weights_of(const TensorMap& map, const Extents& extents, bool evict_first) {
  return slice_of_a({map, map, evict_first}, extents);
}

DEVICE void prefetch_weights_map(const TensorMap& map) { tma_prefetch_map(map); }

DEVICE void load_stage(const Pipeline& pipeline, const SliceOfA& weights, Tile tile, int k) {
  mbarrier_arrive_expect_tx(pipeline.full_barrier(), TileA::kBytes);
  weights.load(pipeline.a_tile(), tile.expert, tile.column, k, pipeline.full_barrier());
}

template <class... Arguments>
DEVICE void multiply_unpromoted(Arguments&&... arguments) {
  multiply_tile(arguments...);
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

// WGMMA's N is part of the instruction, so each width has its own loop. The narrowest that holds
// the rows runs.
template <int kWidth, int... kWider, class... Arguments>
DEVICE void multiply_rows(Widths<kWidth, kWider...>, int rows, Arguments&... arguments) {
  if constexpr (sizeof...(kWider) > 0) {
    if (rows > kWidth) return multiply_rows(Widths<kWider...>{}, rows, arguments...);
  }
  if constexpr (Config::kPromotes) {
    multiply_tile_promoting<TokenScales<kWidth>>(Int<kWidth>{}, arguments...);
  } else {
    multiply_unpromoted(Int<kWidth>{}, arguments...);
  }
}

// Each expert has its own bias and per-channel scales, and a token's scale is found through the
// map.
DEVICE EpiloguePrefetch prefetch_terms(const Extents& extents, const Tokens& tokens,
                                       const Out* bias, Tile tile, int first_channel, int lane) {
  const u32 before = tile.expert * extents.rows * (kGated ? 2 : 1);
  EpiloguePrefetch terms(extents, bias + before, tokens.weight_scales + before, tokens.scales,
                         {0, first_channel, 0}, lane);
  if constexpr (Config::kRowScales) {
#pragma unroll
    for (int i = 0; i < kColumnsPerLane; ++i) {
      const int row = 32 * i + lane;
      const bool is_own = row < tile.rows;
      terms.column_scales[i] = is_own ? tokens.scales[tokens.source_of(tile.first_row + row)] : 0;
    }
  }
  return terms;
}

// Alone, the result has no padding between groups, so the rows after a tile's last whole box go
// straight from the registers.
DEVICE void store_last_rows(Out* result, int columns, TileOrigin origin, int rows,
                            const ActivatedResults& results, int lane) {
#pragma unroll
  for (int group = 0; group < Config::kAtomN / 8; ++group) {
    if (group != rows / 8) continue;
#pragma unroll
    for (int atom = 0; atom < kAtomsM; ++atom) {
      const Quad quad = results.at(atom, group);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int row = 8 * group + lane % 4 * 2 + i % 2;
        const int column = origin.m + atom * kAtomStrideM + i / 2 * 8 + lane / 4;
        if (row < rows && column < columns) {
          result[u64(origin.n + row) * columns + column] =
              pack_pair({quad.values[i / 2][i % 2], 0});
        }
      }
    }
  }
}

DEVICE void consume(Pipeline pipeline, TransposedEpilogue epilogue, const Extents& extents,
                    const Tokens& tokens, const Out* bias, float limit, Out* result, int warp) {
  const int lane = threadIdx.x % 32;
  const int group = Config::kConsumerGroups > 1 ? warp / kGroupWarps : 0;
  const TileCoord offset{warp % kGroupWarps / 4 * kAtomM, 0};
  const int k_tiles = ceil_div(extents.k, Config::kTileK);

  TileQueue queue(pipeline);
  OrderBarrier order(pipeline, group);
  queue.position = group;
  if (group == 1) pipeline.skip(k_tiles);
  griddepcontrol_wait();

  for (Tile tile; queue.pop_in_warp(tile, Config::kConsumerGroups);) {
    const TileOrigin origin{0, tile.column + offset.m + warp % 4 * kWarpRows, tile.first_row};
    Accumulators accumulators;
    if constexpr (Config::kPromotes) clear(accumulators);
    order.wait();
    const EpiloguePrefetch terms = prefetch_terms(extents, tokens, bias, tile, origin.m, lane);
    multiply_rows(Layer::TileWidths{}, tile.rows, accumulators, pipeline, order, offset, k_tiles,
                  lane);
    const ActivatedResults results{{accumulators, terms, kSumScale, true, lane}, limit};
    epilogue.width = kIsAlone ? tile.rows / kRowStep * kRowStep : tile.rows;
    // The rules admit only rows that TMA can store, so the epilogue needs no Output.
    epilogue.store(Output{}, origin, results, lane);
    if constexpr (kIsAlone) store_last_rows(result, extents.rows, origin, tile.rows, results, lane);
    if (Config::kConsumerGroups > 1) pipeline.skip(k_tiles);
  }
  epilogue.drain();
}

extern "C" __global__ void __launch_bounds__(kThreads, 1) CLUSTER_DIMS
    ENTRY(WEIGHTS_PARAMETER, const __grid_constant__ TensorMap result_map, Out* result,
          const u8* input, const float* input_scales, const float* weight_scales, const Out* bias,
          ROUTING_PARAMETERS, const int* token_of_row, SpanList* list, int evict_first, float limit,
          int token_count, int columns, int k) {
  // Swizzle patterns repeat every 1,024 bytes of the address.
  extern __shared__ __align__(1024) u8 shared[];
  const u32 staging = shared_address(shared);
  const Pipeline pipeline{staging + kStagingBytes};
  const Extents extents(token_count, columns, k, 1, Config::kTileN);
  const bool is_sorted = kIsAlone || token_count > 1;
  const Tokens tokens{input, is_sorted ? token_of_row : nullptr, input_scales, weight_scales};

  // The shuffle shows the compiler that a warp takes one branch.
  const int warp = __shfl_sync(0xffffffff, threadIdx.x / 32, 0);
  if (warp == 1 && elect_one()) {
    prefetch_weights_map(weights);
    tma_prefetch_map(result_map);
  }
  if (warp == 2) {
    TileQueue(pipeline).init(threadIdx.x % 32);
    init_barriers(pipeline, threadIdx.x % 32, kGatherThreads);
  }
  if constexpr (kClusterSize > 1) {
    cluster_arrive();
    cluster_wait();
  } else {
    __syncthreads();
  }

  if (warp >= kConsumerWarps) {
    if constexpr (Config::kMoveRegisters) setmaxnreg_dec<Config::kProducerRegisters>();
    if (warp > kConsumerWarps) {
      gather_tokens(pipeline, tokens, extents, threadIdx.x - 32 * (kConsumerWarps + 1));
    } else if (elect_one()) {
      load_weights(pipeline, list, IDS_OF_PARAMETERS, is_sorted,
                   weights_of(weights, extents, evict_first != 0), extents);
    }
  } else {
    if constexpr (Config::kMoveRegisters) setmaxnreg_inc<Config::kConsumerRegisters>();
    consume(pipeline, TransposedEpilogue(result_map, staging, warp, 0), extents, tokens, bias,
            limit, result, warp);
  }
}
