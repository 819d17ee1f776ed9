// FP8 with a scale for each 1 x 128 of A, and for each 128 x 128 of B.
//
// A warp of the producer's puts the scales into the pipeline, beside the tiles. A's go in one bulk
// copy, or word by word where M is no multiple of 4.

#pragma once

#include "pipeline.cuh"

constexpr int kScaleBlock = 128;
// A stage has one set of scales for each kPromoteK: those of A's rows, then those of B's spans.
// A span is so narrow that, wherever the tile lies, it is within one block.
constexpr int kScaleSets = Config::kTileK / Config::kPromoteK;
constexpr int kSpans = Config::kTileN / Config::kSpanN;
constexpr int kScaleSetBytes = (Config::kTileM + kSpans + 3) / 4 * 4 * sizeof(float);

DEVICE u32 scale_set(const Pipeline& pipeline, int set) {
  const u32 after_barriers = pipeline.barrier(
      2 * Config::kStages + (Config::kConsumerGroups > 1 ? Config::kConsumerGroups : 0));
  return after_barriers + (pipeline.stage * kScaleSets + set) * kScaleSetBytes;
}

DEVICE bool has_aligned_scales(const float* a_scale, int m) {
  return (u64(a_scale) / sizeof(float) | m) % 4 == 0;
}

// The lanes that copy scales, each of which arrives at a stage's full barrier.
DEVICE int scale_arrivals(const float* a_scale, int m) {
  if constexpr (!Config::kBlockScales) return 0;
  return has_aligned_scales(a_scale, m) ? min(kSpans, 32) : 32;
}

DEVICE void copy_scale(u32 set, int index, const float* from) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(set + 4 * index), "l"(from)
               : "memory");
}

DEVICE void copy_in_bulk(u32 to, const float* from, u32 bytes, u32 barrier) {
  asm volatile(
      "mbarrier.expect_tx.shared::cta.b64 [%3], %2;\n"
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(to),
      "l"(from), "r"(bytes), "r"(barrier)
      : "memory");
}

DEVICE float read_scale(u32 set, int index) {
  float scale;
  asm volatile("ld.shared.f32 %0, [%1];" : "=f"(scale) : "r"(set + 4 * index) : "memory");
  return scale;
}

DEVICE void arrive_once_copied(u32 barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
}

// Rows past M are never stored, and get no scale. Past N or K, the last scale serves.
DEVICE void produce_scales(Pipeline pipeline, Scheduler scheduler, const float* a_scale,
                           const float* b_scale) {
  const Extents& extents = scheduler.extents;
  const int lane = threadIdx.x % 32, m = extents.rows;
  const int k_blocks = ceil_div(extents.k, kScaleBlock);
  const int n_blocks = ceil_div(extents.columns * (kGated ? 2 : 1), kScaleBlock);
  const int first_k = scheduler.first_k_tile * Config::kTileK;
  const int end_k = first_k + scheduler.k_tiles * Config::kTileK;
  const bool is_aligned = has_aligned_scales(a_scale, m);
  if (lane >= scale_arrivals(a_scale, m)) return;
  griddepcontrol_wait();

  for (; scheduler.has_tile(); scheduler.advance()) {
    const TileOrigin origin = scheduler.origin;
#pragma unroll 1
    for (int stage_k = first_k; stage_k < end_k; stage_k += Config::kTileK, pipeline.advance()) {
      pipeline.wait_until_empty();
#pragma unroll 1
      for (int set = 0; set < kScaleSets; ++set) {
        const u32 to = scale_set(pipeline, set);
        const int k_block = min((stage_k + set * Config::kPromoteK) / kScaleBlock, k_blocks - 1);
        const float* of_a = a_scale + u64(origin.batch * k_blocks + k_block) * m;
        if (!is_aligned) {
#pragma unroll 1
          for (int row = lane; row < min(Config::kTileM, m - origin.m); row += 32) {
            copy_scale(to, row, of_a + origin.m + row);
          }
        } else if (lane == 0 && origin.m < m) {
          const u32 bytes = min(Config::kTileM, m - origin.m) * sizeof(float);
          copy_in_bulk(to, of_a + origin.m, bytes, pipeline.full_barrier());
        }
#pragma unroll 1
        for (int span = lane; span < kSpans; span += 32) {
          const int column = origin.n + extents.column_in_b(span * Config::kSpanN);
          const int n_block = min(column / kScaleBlock, n_blocks - 1);
          copy_scale(to, Config::kTileM + span,
                     b_scale + u64(origin.batch * n_blocks + n_block) * k_blocks + k_block);
        }
      }
      arrive_once_copied(pipeline.full_barrier());
    }
  }
  asm volatile("cp.async.wait_all;" ::: "memory");
}

// What one lane's accumulators of one atom are multiplied by.
struct AtomScales {
  float rows[2], spans[Config::kAtomN / Config::kSpanN];

  DEVICE void read(u32 set, TileCoord atom, int lane) {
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
