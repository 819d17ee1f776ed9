// Two ways to load block scales. A warp of its own copies them word by word, at any size. That
// costs a large tile about 4%, so where A's can go in one bulk copy, the producer's thread loads
// them.
//
// Rows past M are never stored, and get no scale. Past N or K, the last scale serves.

#pragma once

#include "block_scales.cuh"
#include "tma.cuh"

// A's are [batch][K block][M], and B's are [batch][N block][K block]. Their offsets fit in 32 bits
// for any operands that fit in memory.
struct GlobalScales {
  const float *of_a, *of_b;
  Extents extents;

  // A small tile's producer has no time to wait for B's scales, and none has time for many spans.
  DEVICE bool suit_producer() const {
    return Config::kBlockScales && Config::kTileM >= 128 && kScaleSets * kSpans <= 4 &&
           (u64(of_a) / sizeof(float) | extents.rows) % 4 == 0;
  }

  DEVICE bool need_a_warp() const { return Config::kBlockScales && !suit_producer(); }

  DEVICE int k_blocks() const { return ceil_div(extents.k, kScaleBlock); }

  DEVICE int k_block(int stage_k, int set) const {
    return min(u32(stage_k + set * Config::kPromoteK) / kScaleBlock, k_blocks() - 1);
  }

  DEVICE int rows(TileOrigin tile) const { return min(Config::kTileM, extents.rows - tile.m); }

  DEVICE const float* of_rows(TileOrigin tile, int k_block) const {
    return of_a + (u32(tile.batch * k_blocks() + k_block) * extents.rows + tile.m);
  }

  DEVICE const float* of_span(TileOrigin tile, int span, int k_block) const {
    const int n_blocks = ceil_div(extents.columns * (kGated ? 2 : 1), kScaleBlock);
    const u32 column = tile.n + extents.column_in_b(span * Config::kSpanN);
    const int n_block = min(column / kScaleBlock, n_blocks - 1);
    return of_b + (u32(tile.batch * n_blocks + n_block) * k_blocks() + k_block);
  }
};

// One stage's scales, in the producer's thread. It reads B's before it waits for the stage.
struct StageScales {
  const GlobalScales& scales;
  TileOrigin tile;
  int stage_k;
  float of_spans[kScaleSets][kSpans];

  DEVICE StageScales(const GlobalScales& scales, TileOrigin tile, int stage_k)
      : scales(scales), tile(tile), stage_k(stage_k) {
#pragma unroll
    for (int i = 0; i < kScaleSets * kSpans; ++i) {
      const int set = i / kSpans, span = i % kSpans;
      of_spans[set][span] = load_global(scales.of_span(tile, span, scales.k_block(stage_k, set)));
    }
  }

  // Returns the bytes that the full barrier must expect for them.
  DEVICE u32 store(const Pipeline& pipeline) const {
    const int bytes = max(0, scales.rows(tile)) * sizeof(float);
#pragma unroll
    for (int set = 0; set < kScaleSets; ++set) {
      const u32 to = scale_set(pipeline, set);
      const float* of_rows = scales.of_rows(tile, scales.k_block(stage_k, set));
      if (bytes > 0) bulk_load(to, of_rows, bytes, pipeline.full_barrier());
#pragma unroll
      for (int span = 0; span < kSpans; ++span) {
        store_shared(to + (Config::kTileM + span) * sizeof(float), of_spans[set][span]);
      }
    }
    return kScaleSets * bytes;
  }
};

DEVICE void copy_scale(u32 set, int index, const float* from) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(set + 4 * index), "l"(from)
               : "memory");
}

DEVICE void arrive_once_copied(u32 barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
}

DEVICE void load_scales_by_warp(Pipeline pipeline, Scheduler scheduler,
                                const GlobalScales& scales) {
  const int lane = threadIdx.x % 32;
  const int first_k = scheduler.first_k_tile * Config::kTileK;
  const int end_k = first_k + scheduler.k_tiles * Config::kTileK;
  griddepcontrol_wait();

  for (; scheduler.has_tile(); scheduler.advance()) {
    const TileOrigin tile = scheduler.origin;
#pragma unroll 1
    for (int k = first_k; k < end_k; k += Config::kTileK, pipeline.advance()) {
      pipeline.wait_until_empty();
#pragma unroll 1
      for (int set = 0; set < kScaleSets; ++set) {
        const u32 to = scale_set(pipeline, set);
        const int k_block = scales.k_block(k, set);
#pragma unroll 1
        for (int row = lane; row < scales.rows(tile); row += 32) {
          copy_scale(to, row, scales.of_rows(tile, k_block) + row);
        }
#pragma unroll 1
        for (int span = lane; span < kSpans; span += 32) {
          copy_scale(to, Config::kTileM + span, scales.of_span(tile, span, k_block));
        }
      }
      arrive_once_copied(pipeline.full_barrier());
    }
  }
  asm volatile("cp.async.wait_all;" ::: "memory");
}
