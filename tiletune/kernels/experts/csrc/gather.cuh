// Three warps load the tokens with cp.async, since TMA on Hopper cannot gather rows. Rows past the
// tile's own keep whatever the stage held: they reach only columns that nothing reads.

#pragma once

#include "scale_loads.cuh"
#include "token_scales.cuh"

constexpr int kGatherThreads = 96;
constexpr int kCopyBytes = 16, kLineBytes = 128, kLineThreads = kLineBytes / kCopyBytes;
// In a pass, each thread copies a piece of one row.
constexpr int kPassRows = kGatherThreads / kLineThreads;
constexpr int kPasses = (Config::kTileN + kPassRows - 1) / kPassRows;
constexpr int kTileKBytes = Config::kTileK * Config::kElementBytes;
static_assert(kTileKBytes % kLineBytes == 0, "a row of the tile must be whole lines");

// The GEMM's input, [rows, k], and for FP8 the scales of it and of the weights.
struct Tokens {
  const u8* data;
  // Null unless the rows are gathered from x by the sort's map.
  const int* token_of_row;
  const float *scales, *weight_scales;

  DEVICE u32 source_of(u32 row) const {
    if constexpr (!kIsGateUp) return row;
    return token_of_row ? load_fresh(token_of_row + row) : 0;
  }
};

// Copies from `row` of a matrix, if `pass < passes`. It reads `bytes`, and fills the rest with
// zeros. The address is worked out here, where the compiler cannot hoist it into two registers a
// row.
DEVICE void copy_from_row(u32 to, const u8* from, u32 row, u32 pitch, u32 bytes, int pass,
                          int passes) {
  asm volatile(
      "{ .reg .pred is_own; .reg .b64 at; setp.lt.s32 is_own, %5, %6; mad.wide.u32 at, %2, %3, %1;\n"
      "@is_own cp.async.cg.shared.global.L2::128B [%0], [at], 16, %4; }" ::"r"(to),
      "l"(from), "r"(row), "r"(pitch), "r"(bytes), "r"(pass), "r"(passes)
      : "memory");
}

// The swizzle that TMA would apply.
DEVICE u32 swizzled_offset(u32 row, u32 byte) {
  const u32 offset = TileB::offset(row, byte / Config::kElementBytes);
  return offset ^ (offset >> 7) % (Config::kSwizzleBytes / 16) << 4;
}

// One thread's share of a tile's block scales.
struct ScaleGather {
  static constexpr int kRounds = (Config::kTileN + kGatherThreads - 1) / kGatherThreads;

  const Tokens& tokens;
  int thread, rows, k_blocks;
  // Where each row of scales starts.
  u32 of_tokens[kRounds], of_atom;

  DEVICE ScaleGather(const Tokens& tokens, const Extents& extents, Tile tile, int thread)
      : tokens(tokens), thread(thread), rows(tile.rows), k_blocks(extents.k / kScaleBlock) {
    if constexpr (Config::kBlockScales) {
#pragma unroll
      for (int round = 0; round < kRounds; ++round) {
        const int row = round * kGatherThreads + thread;
        of_tokens[round] = row < rows ? tokens.source_of(tile.first_row + row) * k_blocks : 0;
      }
      const int row_blocks = extents.rows * (kGated ? 2 : 1) / kScaleBlock;
      const int block = (tile.column + extents.row_in_a(thread * 64)) / kScaleBlock;
      of_atom = (tile.expert * row_blocks + min(block, row_blocks - 1)) * k_blocks;
    }
  }

  DEVICE void copy(const Pipeline& pipeline, u32 k) const {
#pragma unroll
    for (int set = 0; set < kScaleSets; ++set) {
      const u32 to = token_scale_set(pipeline, set);
      const u32 k_block = min(k / kScaleBlock + set, k_blocks - 1);
#pragma unroll
      for (int round = 0; round < kRounds; ++round) {
        const int row = round * kGatherThreads + thread;
        const float* from = tokens.scales + (of_tokens[round] + k_block);
        if (row < rows) copy_scale(to, slot_of_token(row), from);
      }
      const float* from = tokens.weight_scales + (of_atom + k_block);
      if (thread < kTileAtoms) copy_scale(to, kTokenScaleSlots + thread, from);
    }
  }
};

DEVICE void gather_tokens(Pipeline pipeline, const Tokens& tokens, const Extents& extents,
                          int thread) {
  const u32 pitch = extents.k * Config::kElementBytes;
  const int first_row = thread / kLineThreads, own_byte = thread % kLineThreads * kCopyBytes;
  // Two passes are a multiple of the swizzle's eight rows.
  const u32 offsets[2] = {swizzled_offset(first_row, own_byte),
                          swizzled_offset(first_row + kPassRows, own_byte)};
  TileQueue queue(pipeline);
  griddepcontrol_wait();

  for (Tile tile; queue.pop(tile);) {
    const int passes = ceil_div(tile.rows - first_row, kPassRows);
    const u32 own_row = tile.first_row + first_row;
    // The down GEMM's rows are consecutive, and need no registers.
    u32 sources[kPasses];
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const bool is_gathered = kIsGateUp && pass < passes;
      sources[pass] = is_gathered ? tokens.source_of(own_row + pass * kPassRows) : 0;
    }
    const u8* data = tokens.data + (kIsGateUp ? 0 : u64(own_row) * pitch);
    const ScaleGather scales(tokens, extents, tile, thread);
#pragma unroll 1
    for (u32 k_byte = 0; k_byte < pitch; k_byte += kTileKBytes, pipeline.advance()) {
      pipeline.wait_until_empty();
#pragma unroll
      for (int line = 0; line < kTileKBytes; line += kLineBytes) {
        const u32 byte = k_byte + line + own_byte;
        const u32 to = pipeline.b_tile() + TileB::offset(0, line / Config::kElementBytes);
        // Past the end of K the weights are zeros, but a stale NaN times zero is a NaN.
        const u32 bytes = byte < pitch ? kCopyBytes : 0;
        const u8* from = data + (byte < pitch ? byte : 0);
#pragma unroll
        for (int pass = 0; pass < kPasses; ++pass) {
          const u32 offset = offsets[pass % 2] + TileB::offset(pass / 2 * 2 * kPassRows, 0);
          const u32 row = kIsGateUp ? sources[pass] : pass * kPassRows;
          copy_from_row(to + offset, from, row, pitch, bytes, pass, passes);
        }
      }
      if constexpr (Config::kBlockScales) scales.copy(pipeline, k_byte);
      arrive_once_copied(pipeline.full_barrier());
    }
  }
  asm volatile("cp.async.wait_all;" ::: "memory");
}
