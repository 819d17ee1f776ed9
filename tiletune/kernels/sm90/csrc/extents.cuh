// The product as the MMAs see it. With swap_ab that is D^T = B * A^T, so that the tokens lie along
// WGMMA's N, which takes any multiple of 8 where its M takes only 64. Elsewhere in this kernel A,
// B, M, N, rows and columns are those of this product. Only `Output` keeps the caller's.
//
// With a gate, the weights are the gate's rows and then as many of up. A tile takes its first half
// from the one and its second half from the other, so that a thread holds both factors of a result.

#pragma once

#include "config.cuh"

constexpr bool kGated = Config::kGate != Gate::kNone;
constexpr bool kGatesRows = kGated && Config::kSwapped, kGatesColumns = kGated && !Config::kSwapped;

// The rows, and at most the columns, of the result that a tile gives.
constexpr int kResultRows = Config::kTileM / (kGatesRows ? 2 : 1);
constexpr int kResultColumns = Config::kTileN / (kGatesColumns ? 2 : 1);

struct Extents {
  int rows, columns, k, batches, fitted_width;

  DEVICE Extents(int m, int d_columns, int k, int batches, int fitted_width)
      : rows(Config::kSwapped ? d_columns : m),
        columns(Config::kSwapped ? m : d_columns),
        k(k),
        batches(batches),
        fitted_width(fitted_width) {}

  // With swap_ab each launch chooses it, so that its tiles fill the last wave.
  DEVICE int tile_width() const { return Config::kSwapped ? fitted_width : kResultColumns; }

  // How far a row of the tile lies in A from the tile's origin.
  DEVICE int row_in_a(int row) const {
    return kGatesRows && row >= kResultRows ? row - kResultRows + rows : row;
  }

  // How far a column of the tile lies in B from the tile's origin.
  DEVICE int column_in_b(int column) const {
    return kGatesColumns && column >= kResultColumns ? column - kResultColumns + columns : column;
  }
};
