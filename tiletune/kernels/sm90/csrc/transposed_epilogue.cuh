// Writes D with swap_ab, where a column of the accumulators is part of a row of D. A warp holds
// only 32 bytes of that row, so a warpgroup stages its 64 rows together, transposed by stmatrix.

#pragma once

#include "epilogue.cuh"

struct TransposedEpilogue {
  // A chunk is a box of eight rows of D for each warp to store. Any fitted width is whole boxes.
  static constexpr int kBoxRows = 8, kRowBytes = kAtomM * 2, kBoxBytes = kBoxRows * kRowBytes;
  static constexpr int kChunkRows = 4 * kBoxRows;
  static constexpr int kAtomChunks = (Config::kAtomN + kChunkRows - 1) / kChunkRows;
  static constexpr int kChunks = kResultAtoms * kAtomChunks;
  static_assert(!Config::kSwapped || kChunkBytes == kBoxBytes, "the staging area must be sized so");

  const TensorMap& map;
  int warp, width;
  u32 buffers;
  u32 next = 0;

  DEVICE TransposedEpilogue(const TensorMap& map, u32 staging, int warp, int width)
      : map(map),
        warp(warp),
        width(width),
        buffers(staging + warp / 4 * 4 * Config::kStagedGroups * kGroupBytes) {}

  // `results` is anything with the `at` of Results.
  template <class Values>
  DEVICE void store(const Output& output, TileOrigin origin, const Values& results, int lane) {
#pragma unroll
    for (int first = 0; first < kChunks; first += Config::kGroupChunks) {
      const u32 buffer = buffers + next++ % Config::kStagedGroups * 4 * kGroupBytes;
      const int count = min(Config::kGroupChunks, kChunks - first);
      tma_store_wait<Config::kStagedGroups - 1>();
      warpgroup_sync(warp / 4);
#pragma unroll
      for (int i = 0; i < count; ++i) {
        const int atom = (first + i) / kAtomChunks, column = (first + i) % kAtomChunks * kChunkRows;
        if (column >= width) continue;
        stage(buffer + i * 4 * kBoxBytes, results, atom, column, lane);
      }
      fence_async_proxy();
      warpgroup_sync(warp / 4);
      store_group(output, origin, first, count, buffer + warp % 4 * kBoxBytes, lane);
    }
  }

  // TMA's 128-byte swizzle.
  static DEVICE u32 offset(int row, int byte) { return row * kRowBytes + (byte ^ row % 8 * 16); }

  template <class Values>
  DEVICE void stage(u32 buffer, const Values& results, int atom, int column, int lane) const {
    const auto packed = [&](int group) -> uint2 {
      // The last stmatrix may reach past the atom, into rows that are never stored.
      if (8 * group >= Config::kAtomN) return {};
      const Quad quad = results.at(atom, group);
      const auto& [upper, lower] = quad.values;
      return {pack_pair({upper[0], upper[1]}), pack_pair({lower[0], lower[1]})};
    };
    const u32 to = buffer + offset(lane / 16 * 8 + lane % 8, warp % 4 * 32 + lane / 8 % 2 * 16);
#pragma unroll
    for (int row = 0; row < kChunkRows; row += 16) {
      if (column + row >= Config::kAtomN) break;
      const uint2 first = packed((column + row) / 8), second = packed((column + row) / 8 + 1);
      stmatrix_trans(to + row * kRowBytes, first.x, first.y, second.x, second.y);
    }
  }

  // For each of this warp's boxes within the width: visit(its place in D, its staged values).
  template <class Visitor>
  DEVICE void for_each_box(TileOrigin origin, int first, int count, u32 buffer,
                           Visitor visit) const {
#pragma unroll 1
    for (u32 chunk = first; chunk < first + count; ++chunk, buffer += 4 * kBoxBytes) {
      const int row = chunk % kAtomChunks * kChunkRows + warp % 4 * kBoxRows;
      const int column = origin.m - warp % 4 * kWarpRows + chunk / kAtomChunks * kAtomStrideM;
      if (row < width) visit(Box{column, origin.n + row, origin.batch}, buffer);
    }
  }

  DEVICE void store_group(const Output& output, TileOrigin origin, int first, int count, u32 buffer,
                          int lane) const {
    if (__builtin_expect(!tma_can_store(output.n), false)) {
      for_each_box(origin, first, count, buffer,
                   [&](Box box, u32 from) { copy_by_element(output, box, from, lane); });
    } else if (elect_one()) {
      for_each_box(origin, first, count, buffer,
                   [&](Box box, u32 from) { tma_store(map, box, from); });
      tma_store_commit();
    }
  }

  static DEVICE void copy_by_element(const Output& output, Box box, u32 from, int lane) {
#pragma unroll 1
    for (int i = lane; i < kBoxRows * kAtomM; i += 32) {
      const int row = i / kAtomM, column = i % kAtomM;
      const Output::Line line = output.line(box.batch, box.line + row, box.element + column);
      const void* staged = __cvta_shared_to_generic(from + offset(row, column * kOutBytes));
      if (line.room > 0) output.d[line.offset] = *static_cast<const Out*>(staged);
    }
  }

  // Shared memory must outlast the stores that read it.
  DEVICE void drain() const { tma_store_wait<0>(); }
};
