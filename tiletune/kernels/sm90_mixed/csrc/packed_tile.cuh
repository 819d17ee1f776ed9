// The weights' part of a stage: for each atom of 64 rows, its blocks as they lie in global memory.
// A stage that is 64 deep has half a block for each, with all the scales of that block.
//
// It must be included before pipeline.cuh, which it tells the size of that part.

#pragma once

#include "packed_block.cuh"

struct PackedTile {
  static constexpr bool kIsHalfBlock = Config::kTileK == PackedBlock::kHalfDepth;
  static constexpr int kAtoms = Config::kTileM / PackedBlock::kRows;
  // A slice is what a thread reads at once: a block, or the half that a stage has.
  static constexpr int kSliceDepth = kIsHalfBlock ? PackedBlock::kHalfDepth : PackedBlock::kDepth;
  static constexpr int kSlices = Config::kTileK / kSliceDepth;
  static constexpr int kSliceBytes =
      PackedBlock::kBytes - (kIsHalfBlock ? PackedBlock::kHalfBytes : 0);
  static constexpr int kAtomBytes = kSlices * kSliceBytes;
  static_assert(Config::kTileM % PackedBlock::kRows == 0 && Config::kTileK % kSliceDepth == 0,
                "a tile must be whole blocks, or half of one deep");
};

// The tokens follow, and their swizzle needs them to start on 1,024 bytes.
#define STAGE_A_BYTES ((PackedTile::kAtoms * PackedTile::kAtomBytes + 1023) / 1024 * 1024)
