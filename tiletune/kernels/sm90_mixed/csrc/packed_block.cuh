// A block of packed weights: 64 rows by 128 of K, with their scales and zero points, as
//
//   | codes of K 0 to 63 | scales | zero points | codes of K 64 to 127 |
//
// So either half is one contiguous copy together with its scales. Each thread of a warpgroup has
// 16 bytes of a half's codes: one word for each WGMMA. packed_layout.py writes this layout.

#pragma once

#include "config.cuh"

struct PackedBlock {
  static constexpr int kRows = 64, kDepth = 128, kHalfDepth = kDepth / 2;
  static constexpr int kHalfBytes = kRows * kHalfDepth / 2;
  // A longer group repeats its scale in each of its blocks.
  static constexpr int kGroups = kDepth / Packing::kGroupSize;
  // A thread's two rows lie side by side. Those are two scales, and one byte of zero points.
  static constexpr int kRowPairs = kRows / 2, kScalePairBytes = Packing::kIsMxfp4 ? 2 : 4;
  static constexpr int kScaleBytes = kGroups * kRowPairs * kScalePairBytes;
  static constexpr int kZeroBytes = Packing::kHasZeroPoints ? kGroups * kRowPairs : 0;
  static constexpr int kMiddleBytes = kScaleBytes + kZeroBytes;
  static constexpr int kBytes = 2 * kHalfBytes + kMiddleBytes;
  static_assert(kDepth % Packing::kGroupSize == 0 && Packing::kGroupSize % 16 == 0,
                "a block must be whole groups, and a group whole WGMMAs");
};
