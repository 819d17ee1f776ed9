// FP8's block scales with the tokens along WGMMA's N: one for each column of the tile, and one for
// each atom of the weights. They go through the pipeline beside the tiles.

#pragma once

#include "block_scales.cuh"
#include "tile_queue.cuh"

// A set is the tokens' scales, then the atoms'.
constexpr int kTokenScaleSlots = (Config::kTileN + 15) / 16 * 16;
constexpr int kTileAtoms = Config::kTileM / 64;
constexpr int kTokenSetBytes = (kTokenScaleSlots + (kTileAtoms + 3) / 4 * 4) * sizeof(float);

DEVICE u32 token_scale_set(const Pipeline& pipeline, int set) {
  return pipeline.base + kQueueOffset + kQueueSlots * kSlotBytes +
         (pipeline.stage * kScaleSets + set) * kTokenSetBytes;
}

// Of every 16 columns, the four that a lane holds are neighbours, so that one load reads them.
DEVICE int slot_of_token(int column) {
  return column / 16 * 16 + column % 8 / 2 * 4 + column / 8 % 2 * 2 + column % 2;
}

// What one lane's accumulators of one atom are multiplied by.
template <int kWidth>
struct TokenScales {
  float of_tokens[(kWidth + 15) / 16 * 4];

  DEVICE void read(const Pipeline& pipeline, int set_index, TileCoord atom, int lane) {
    const u32 set = token_scale_set(pipeline, set_index);
    const float of_atom = read_scale(set, kTokenScaleSlots + atom.m / 64);
#pragma unroll
    for (int column = 0; column < kWidth; column += 16) {
      float* to = &of_tokens[column / 4];
      asm volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
                   : "=f"(to[0]), "=f"(to[1]), "=f"(to[2]), "=f"(to[3])
                   : "r"(set + 4 * (column + lane % 4 * 4))
                   : "memory");
    }
#pragma unroll
    for (float& scale : of_tokens) scale *= of_atom;
  }

  DEVICE float of_accumulator(int i) const { return of_tokens[i / 4 * 2 + i % 2]; }
};
