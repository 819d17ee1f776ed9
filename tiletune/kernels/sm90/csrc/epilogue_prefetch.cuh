// The bias, and FP8's scale for each row and column. They are loaded before the main loop, because
// in the epilogue every chunk would wait for L2. A warp's lanes share out the columns.

#pragma once

#include "mainloop.cuh"
#include "output.cuh"

constexpr int kColumnsPerLane = (Config::kAtomN + 31) / 32, kRowsPerLane = 2 * kAtomsM;

struct EpiloguePrefetch {
  // The bias goes with the weights: along the columns, or with swap_ab along the rows.
  static constexpr bool kRowBias = Config::kHasBias && Config::kSwapped;
  static constexpr bool kColumnBias = Config::kHasBias && !Config::kSwapped;

  float row_scales[kRowsPerLane], column_scales[kColumnsPerLane];
  Out bias[Config::kSwapped ? kRowsPerLane : kColumnsPerLane];

  // What lies past an edge is never stored, so the last value serves.
  DEVICE EpiloguePrefetch(const Extents& extents, const Out* biases, const float* a_scale,
                          const float* b_scale, TileOrigin origin, int lane) {
    const int rows = extents.rows * (kGatesRows ? 2 : 1);
    const int columns = extents.columns * (kGatesColumns ? 2 : 1);
#pragma unroll
    for (int i = 0; i < kColumnsPerLane; ++i) {
      const int column = min(origin.n + extents.column_in_b(32 * i + lane), columns - 1);
      if (Config::kRowScales) column_scales[i] = b_scale[u64(origin.batch) * columns + column];
      if constexpr (kColumnBias) bias[i] = biases[column];
    }
#pragma unroll
    for (int i = 0; i < kRowsPerLane; ++i) {
      const int first = origin.m + extents.row_in_a(i / 2 * kAtomStrideM);
      const int row = min(first + i % 2 * 8 + lane / 4, rows - 1);
      if (Config::kRowScales) row_scales[i] = a_scale[u64(origin.batch) * rows + row];
      if constexpr (kRowBias) bias[i] = biases[row];
    }
  }

  DEVICE Quad apply(Quad quad, int atom, int group, float factor, bool adds_bias, int lane) const {
    const auto bias_at = [&](int i) { return adds_bias ? widen(bias[i]) : 0; };
#pragma unroll
    for (int column = 0; column < 2; ++column) {
      const int holder = group % 4 * 8 + lane % 4 * 2 + column;
      float scale = factor, added = 0;
      if (Config::kRowScales) scale *= __shfl_sync(0xffffffff, column_scales[group / 4], holder);
      if constexpr (kColumnBias) added = __shfl_sync(0xffffffff, bias_at(group / 4), holder);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        float& value = quad.values[half][column];
        value *= Config::kRowScales ? scale * row_scales[2 * atom + half] : scale;
        if constexpr (kRowBias) added = bias_at(2 * atom + half);
        if (Config::kHasBias) value += added;
      }
    }
    return quad;
  }
};
