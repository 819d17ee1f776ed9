// The order in which CTAs take tiles.

#pragma once

#include "config.cuh"

struct TileCoord {
  int m, n;
};

struct IntegerDivision {
  static DEVICE u32 quotient(u32 value, u32 divisor) { return value / divisor; }
};

// Bands of `group` rows (or columns), so that CTAs that run together share operands in L2. It is
// an argument of the launch, so configs that differ only in this share a binary.
struct TileOrder {
  bool by_rows;
  u32 group;
};

template <class Division = IntegerDivision>
DEVICE TileCoord ordered_tile(TileOrder order, u32 index, u32 tiles_m, u32 tiles_n) {
  const u32 across = order.by_rows ? tiles_m : tiles_n, along = order.by_rows ? tiles_n : tiles_m;
  const u32 band_tiles = min(order.group, across) * along;
  const u32 band = Division::quotient(index, band_tiles), in_band = index - band * band_tiles;
  const u32 band_start = band * order.group;
  // The last band may be narrow.
  const u32 band_width = min(order.group, across - band_start);
  const int step = Division::quotient(in_band, band_width);
  const int line = band_start + in_band - step * band_width;
  return order.by_rows ? TileCoord{line, step} : TileCoord{step, line};
}

// The first element of a tile of D, or of a warp's part of one.
struct TileOrigin {
  int batch, m, n;
};
