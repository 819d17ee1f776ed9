// The main loop for FP8. Its MMA keeps only about 14 bits of its sums, so they are added up in fp32
// every kPromoteK, and block scales are applied then. While one warpgroup adds, another has the
// tensor cores. That leaves almost no slack: whatever else a warpgroup waits for idles them.

#pragma once

#include "block_scales.cuh"
#include "mainloop.cuh"

// A run is the WGMMAs of one atom between two promotions.
constexpr int kRuns = kScaleSets * kAtomsM;
// Unrolled, ptxas hides the wait for the next stage among the additions. A fitted tile has a loop
// for each width, which would take too long to compile so.
constexpr int kUnrolledSteps = Config::kSwapped ? 1 : 4;

template <class Scales = AtomScales, int kWidth>
DEVICE void multiply_tile_promoting(Int<kWidth> width, Accumulators& accumulators,
                                    Pipeline& pipeline, const OrderBarrier& order, TileCoord offset,
                                    int k_tiles, int lane) {
  float partial[kWidth / 2];
#pragma unroll kUnrolledSteps
  for (int step = 0; step < k_tiles; ++step, pipeline.advance()) {
    const Stage stage(pipeline, offset);
    pipeline.wait_until_full();
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      const int atom = run % kAtomsM, set = run / kAtomsM;
      Scales scales;
      if constexpr (Config::kBlockScales) {
        scales.read(pipeline, set, {offset.m + atom * kAtomStrideM, offset.n}, lane);
      }
      fence_accumulators(partial);
      wgmma_fence();
#pragma unroll
      for (int k = 0; k < Config::kPromoteK; k += kAtomK) {
        stage.multiply(width, partial, atom, set * Config::kPromoteK + k, k > 0);
      }
      wgmma_commit();
      wgmma_wait<0>();
      fence_accumulators(partial);
      if (run == kRuns - 1) release_stage(pipeline.empty_barrier(), lane);
#pragma unroll
      for (int i = 0; i < kWidth / 2; ++i) {
        accumulators[atom][i] +=
            Config::kBlockScales ? partial[i] * scales.of_accumulator(i) : partial[i];
      }
    }
  }
  order.arrive(lane);
}
