// One warpgroup's part of a tile, with A unpacked in registers. There are two sets of fragments:
// the tensor cores read one while the next is unpacked.
//
//   registers      | unpack 0 | unpack 1 | wait | unpack 0 | wait | unpack 1 | ...
//   tensor cores              | WGMMA, set 0    | WGMMA, set 1    | WGMMA, set 0

#pragma once

#include "packed_tile.cuh"
#include "unpack.cuh"
// After packed_tile.cuh.
#include "mainloop.cuh"

// What a thread needs of one atom's slice.
struct Slice {
  static constexpr int kSteps = PackedTile::kSliceDepth / kAtomK;
  static constexpr int kGroups = (PackedTile::kSliceDepth - 1) / Packing::kGroupSize + 1;

  u32 words[kSteps], scales[kGroups], zero_points[kGroups];

  Slice() = default;

  // A second half begins with the scales. `thread` counts within the warpgroup.
  DEVICE Slice(u32 address, u32 thread, bool is_second_half) {
    using Block = PackedBlock;
    const u32 codes = address + (is_second_half ? Block::kMiddleBytes : 0) + 16 * thread;
#pragma unroll
    for (int half = 0; half < kSteps / 4; ++half) {
      u32* to = words + 4 * half;
      asm volatile("ld.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                   : "r"(codes + half * (Block::kHalfBytes + Block::kMiddleBytes)));
    }
    const u32 middle = address + (is_second_half ? 0 : Block::kHalfBytes);
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      const u32 pair =
          (group + (is_second_half ? Block::kGroups / 2 : 0)) * Block::kRowPairs + thread / 4;
      const u32 scale = middle + pair * Block::kScalePairBytes;
      if constexpr (Block::kScalePairBytes == 4) {
        asm volatile("ld.shared.u32 %0, [%1];" : "=r"(scales[group]) : "r"(scale));
      } else {
        asm volatile("ld.shared.u16 %0, [%1];" : "=r"(scales[group]) : "r"(scale));
      }
      zero_points[group] = 0;
      if constexpr (Packing::kHasZeroPoints) {
        const u32 zero_point = middle + Block::kScaleBytes + pair;
        asm volatile("ld.shared.u8 %0, [%1];" : "=r"(zero_points[group]) : "r"(zero_point));
      }
    }
  }

  DEVICE Fragment fragment(int step) const {
    const int group = step * kAtomK / Packing::kGroupSize;
    return make_unpacker(scales[group], zero_points[group]).unpack(words[step]);
  }
};

// The WGMMAs of one set. A slice is an even number of sets, so a stage always starts with the same.
inline constexpr int kSetSteps = Packing::kSetSteps;
static_assert(Slice::kSteps % (2 * kSetSteps) == 0, "a slice must use both sets equally");

// Queues a stage's WGMMAs. Those of the stage before are complete when it calls `after_first_set`.
template <int kWidth, class Callback>
DEVICE void multiply_stage(Accumulators& accumulators, const Pipeline& pipeline, int first_atom,
                           bool is_second_half, Callback after_first_set) {
  const OperandDescriptor<TileB> tokens(pipeline.base + STAGE_A_BYTES, 0, pipeline.stage);
  const u32 weights = pipeline.a_tile() + first_atom * PackedTile::kAtomBytes;
  const auto read = [&](int i) {
    const u32 atom = i % kAtomsM * Config::kWarpgroupsM * PackedTile::kAtomBytes;
    return Slice(weights + atom + i / kAtomsM * PackedTile::kSliceBytes, threadIdx.x % 128,
                 is_second_half);
  };
  constexpr int kCount = PackedTile::kSlices * kAtomsM;
  Slice next = read(0);
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const Slice slice = next;
    if (i + 1 < kCount) next = read(i + 1);
#pragma unroll
    for (int first = 0; first < Slice::kSteps; first += kSetSteps) {
      Fragment set[kSetSteps];
#pragma unroll
      for (int step = 0; step < kSetSteps; ++step) {
        set[step] = slice.fragment(first + step);
        // The fence must come after the last write of these registers.
#pragma unroll
        for (u32& pair : set[step].pairs) asm volatile("" : "+r"(pair));
      }
      wgmma_fence();
#pragma unroll
      for (int step = 0; step < kSetSteps; ++step) {
        const int k = i / kAtomsM * PackedTile::kSliceDepth + (first + step) * kAtomK;
        Packing::wgmma(Int<kWidth>{}, accumulators[i % kAtomsM], set[step].pairs, tokens.at(0, k));
      }
      wgmma_commit();
      wgmma_wait<1>();
      if (i == 0 && first == 0) after_first_set();
    }
  }
}

// Consumer groups take the stages in turn, on across tiles, so each always has the same ones.
// `step` is the group's next K tile, counted from the first of this tile.
template <int kWidth>
DEVICE void multiply_packed_tile(Int<kWidth>, Accumulators& accumulators, Pipeline& pipeline,
                                 int& step, int first_atom, int first_k_tile, int k_tiles,
                                 int lane) {
  static_assert(Config::kStages % Config::kConsumerGroups == 0, "groups cannot share a stage");
  // A lone group releases a stage one step late, so that the tensor cores always have work queued.
  constexpr bool kOverlap = Config::kConsumerGroups == 1 && Config::kStages > 1;
  u32 held = 0;
  clear(accumulators);
#pragma unroll
  for (AtomAccumulators& atom : accumulators) fence_accumulators(atom);
#pragma unroll 1
  for (; step < k_tiles; step += Config::kConsumerGroups) {
    pipeline.wait_until_full();
    const bool is_second_half = PackedTile::kIsHalfBlock && (first_k_tile + step) & 1;
    multiply_stage<kWidth>(accumulators, pipeline, first_atom, is_second_half, [&] {
      if (kOverlap && step > 0) release_stage(held, lane);
    });
    held = pipeline.empty_barrier();
    if constexpr (!kOverlap) {
      wgmma_wait<0>();
      release_stage(held, lane);
    }
    pipeline.stage += Config::kConsumerGroups;
    if (pipeline.stage >= Config::kStages) pipeline.stage -= Config::kStages, pipeline.phase ^= 1;
  }
  step -= k_tiles;
  wgmma_wait<0>();
  if (kOverlap && k_tiles > 0) release_stage(held, lane);
#pragma unroll
  for (AtomAccumulators& atom : accumulators) fence_accumulators(atom);
}
