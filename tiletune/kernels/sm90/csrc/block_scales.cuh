// FP8 with a scale for each 1 x 128 of A, and for each 128 x 128 of B.
//
// The scales go through the pipeline beside the tiles. scale_loads.cuh puts them there.

#pragma once

#include "pipeline.cuh"

constexpr int kScaleBlock = 128;
// A stage has one set of scales for each kPromoteK: those of A's rows, then those of B's spans.
// A span is so narrow that, wherever the tile lies, it is within one block.
constexpr int kScaleSets = Config::kTileK / Config::kPromoteK;
constexpr int kSpans = Config::kTileN / Config::kSpanN;
// A bulk copy needs each set to start on 16 bytes.
constexpr int kScaleSetBytes = (Config::kTileM + kSpans + 3) / 4 * 4 * sizeof(float);

DEVICE u32 scale_set(const Pipeline& pipeline, int set) {
  const u32 after_barriers = pipeline.barrier(
      2 * Config::kStages + (Config::kConsumerGroups > 1 ? Config::kConsumerGroups : 0));
  return after_barriers + (pipeline.stage * kScaleSets + set) * kScaleSetBytes;
}

DEVICE float read_scale(u32 set, int index) {
  float scale;
  asm volatile("ld.shared.f32 %0, [%1];" : "=f"(scale) : "r"(set + 4 * index) : "memory");
  return scale;
}

// What one lane's accumulators of one atom are multiplied by.
struct AtomScales {
  float rows[2], spans[Config::kAtomN / Config::kSpanN];

  DEVICE void read(const Pipeline& pipeline, int set_index, TileCoord atom, int lane) {
    const u32 set = scale_set(pipeline, set_index);
    const int row = atom.m + threadIdx.x / 32 % 4 * 16 + lane / 4;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      // Idle rows must not read past the set.
      rows[half] = read_scale(
          set, Config::kTileM % 64 ? min(row + 8 * half, Config::kTileM - 1) : row + 8 * half);
    }
#pragma unroll
    for (int span = 0; span < Config::kAtomN / Config::kSpanN; ++span) {
      spans[span] = read_scale(set, Config::kTileM + atom.n / Config::kSpanN + span);
    }
  }

  DEVICE float of_accumulator(int i) const {
    return rows[i / 2 % 2] * spans[i / 4 * 8 / Config::kSpanN];
  }
};
