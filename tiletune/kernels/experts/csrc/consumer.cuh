// The warpgroups that multiply a tile, apply the activation and store the result.

#pragma once

#include "activation.cuh"
#include "gather.cuh"
#include "promotion.cuh"
#include "transposed_epilogue.cuh"

#ifdef PACKED_WEIGHTS
constexpr float kSumScale = kUnpackedScale;

template <int kWidth>
DEVICE void multiply_unpromoted(Int<kWidth> width, Accumulators& accumulators, Pipeline& pipeline,
                                const OrderBarrier&, TileCoord offset, int k_tiles, int lane) {
  int step = 0;
  multiply_packed_tile(width, accumulators, pipeline, step, offset.m / kAtomM, 0, k_tiles, lane);
}
#else
constexpr float kSumScale = 1;

template <class... Arguments>
DEVICE void multiply_unpromoted(Arguments&&... arguments) {
  multiply_tile(arguments...);
}
#endif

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
// sort's map.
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

// A standalone grouped GEMM has no padding between groups, so the rows after a tile's last whole
// box go straight from the registers.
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
    epilogue.width = kIsStandalone ? tile.rows / kRowStep * kRowStep : tile.rows;
    // The rules admit only rows that TMA can store, so the epilogue needs no Output.
    epilogue.store(Output{}, origin, results, lane);
    if constexpr (kIsStandalone)
      store_last_rows(result, extents.rows, origin, tile.rows, results, lane);
    if (Config::kConsumerGroups > 1) pipeline.skip(k_tiles);
  }
  epilogue.drain();
}
