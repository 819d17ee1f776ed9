// One warpgroup's part of a tile: kAtomsM atoms of 64 x kAtomN, interleaved along M as in CuTe.
//
// A tile may have fewer rows than an atom. The others then multiply whatever follows A in shared
// memory, and are never stored: a small M needs neither a deeper tile of zeros nor a transpose.

#pragma once

#include "pipeline.cuh"

constexpr int kAtomM = 64;
constexpr int kWarpRows = 16;
constexpr int kAtomK = 32 / Config::kElementBytes;
constexpr int kAtomStrideM = kAtomM * Config::kWarpgroupsM;
constexpr int kAtomsM = (Config::kTileM + kAtomStrideM - 1) / kAtomStrideM;

static_assert(Config::kAtomN % 8 == 0 && Config::kAtomN <= 256,
              "WGMMA's N is a multiple of 8, up to 256");
static_assert(Config::kAtomN * Config::kWarpgroupsN == Config::kTileN,
              "the warpgroups along N must cover the tile");
static_assert(Config::kTileK % kAtomK == 0, "a stage must be whole WGMMAs deep");

using AtomAccumulators = float[Config::kAtomN / 2];
using Accumulators = AtomAccumulators[kAtomsM];

// Of a group of eight columns, a lane holds two accumulators of its row, and two of the row 8
// below.
struct Quad {
  float values[2][2];
};

// WGMMA's descriptor of an operand in shared memory. Addresses and strides count 16 bytes.
template <class Tile>
struct OperandDescriptor {
  static constexpr u64 kMode = Config::kSwizzleBytes == 16   ? 0
                               : Config::kSwizzleBytes == 32 ? 3
                                                             : 128 / Config::kSwizzleBytes;
  static constexpr u32 kEightLines = 8 * Config::kSwizzleBytes / 16, kSlab = Tile::kSlabBytes / 16;
  // The two fields trade places for a transposed operand with no swizzle.
  static constexpr bool kTraded = !Tile::kIsKMajor && kMode == 0;
  static constexpr u32 kLeadingOffset = kTraded ? kEightLines : kSlab;
  static constexpr u64 kStrideOffset = kTraded ? kSlab : kEightLines;

  u32 low_word;

  // Only the last term changes within a main loop.
  DEVICE OperandDescriptor(u32 first_tile, int first_row, u32 stage)
      : low_word(
            (((first_tile + Tile::offset(first_row, 0)) & 0x3ffff) / 16 | kLeadingOffset << 16) +
            stage * (kStageBytes / 16)) {}

  DEVICE u64 at(int row, int k) const {
    return kMode << 62 | kStrideOffset << 32 | low_word + Tile::offset(row, k) / 16;
  }
};

// Keeps the compiler from moving uses of the accumulators across an asynchronous WGMMA.
template <int kCount>
DEVICE void fence_accumulators(float (&accumulators)[kCount]) {
#pragma unroll
  for (float& value : accumulators) asm volatile("" : "+f"(value)::"memory");
}

DEVICE void clear(Accumulators& accumulators) {
#pragma unroll
  for (AtomAccumulators& atom : accumulators) {
#pragma unroll
    for (float& value : atom) value = 0;
  }
}

struct Stage {
  OperandDescriptor<TileA> a;
  OperandDescriptor<TileB> b;

  // `offset` is the warpgroup's first row and column within the tile.
  DEVICE Stage(const Pipeline& pipeline, TileCoord offset)
      : a(pipeline.base, offset.m, pipeline.stage),
        b(pipeline.base + TileA::kBytes, offset.n, pipeline.stage) {}

  template <int kWidth>
  DEVICE void multiply(Int<kWidth> width, float* accumulators, int atom, int k,
                       bool accumulate) const {
    Config::wgmma(width, accumulators, a.at(atom * kAtomStrideM, k), b.at(0, k), accumulate);
  }
};

template <int kWidth>
DEVICE void multiply_tile(Int<kWidth> width, Accumulators& result, Pipeline& pipeline,
                          const OrderBarrier& order, TileCoord offset, int k_tiles, int lane) {
  // A stage is released one step late, so that the tensor cores always have work queued.
  constexpr bool kOverlap = Config::kStages > 1;
  u32 held = 0;
  float accumulators[kAtomsM][kWidth / 2];
#pragma unroll 1
  for (int step = 0; step < k_tiles; ++step, pipeline.advance()) {
    const Stage stage(pipeline, offset);
    pipeline.wait_until_full();
    wgmma_fence();
#pragma unroll
    for (int k = 0; k < Config::kTileK; k += kAtomK) {
#pragma unroll
      for (int atom = 0; atom < kAtomsM; ++atom) {
        stage.multiply(width, accumulators[atom], atom, k, step > 0 || k > 0);
      }
    }
    wgmma_commit();
    wgmma_wait<kOverlap>();
    if (!kOverlap) release_stage(pipeline.empty_barrier(), lane);
    if (kOverlap && step > 0) release_stage(held, lane);
    held = pipeline.empty_barrier();
  }
  order.arrive(lane);
  wgmma_wait<0>();
  if (kOverlap) release_stage(held, lane);
#pragma unroll
  for (int atom = 0; atom < kAtomsM; ++atom) {
    fence_accumulators(accumulators[atom]);
#pragma unroll
    for (int i = 0; i < kWidth / 2; ++i) result[atom][i] = accumulators[atom][i];
    // The rest is never stored. Left undefined, it would make ptxas serialise the WGMMAs.
#pragma unroll
    for (int i = kWidth / 2; i < Config::kAtomN / 2; ++i) asm volatile("" : "=f"(result[atom][i]));
  }
}
