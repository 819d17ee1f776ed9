// The order in which CTAs take tiles.

#pragma once

#include "config.cuh"

struct TileCoord {
  int m, n;
};

struct IntegerDivision {
  static DEVICE u32 quotient(u32 value, u32 divisor) { return value / divisor; }
};

// Sweeps bands of kCtaGroup rows (or columns), so that CTAs that run together share operands in L2.
template <class Division = IntegerDivision>
DEVICE TileCoord ordered_tile(u32 index, u32 tiles_m, u32 tiles_n) {
  const u32 across = Config::kOrderByRows ? tiles_m : tiles_n;
  const u32 along = Config::kOrderByRows ? tiles_n : tiles_m;
  const u32 band_tiles = min(u32(Config::kCtaGroup), across) * along;
  const u32 band = Division::quotient(index, band_tiles), in_band = index - band * band_tiles;
  const u32 band_start = band * Config::kCtaGroup;
  // The last band may be narrow.
  const u32 band_width = min(u32(Config::kCtaGroup), across - band_start);
  const int step = Division::quotient(in_band, band_width);
  const int line = band_start + in_band - step * band_width;
  return Config::kOrderByRows ? TileCoord{line, step} : TileCoord{step, line};
}

// The first element of a tile of D, or of a warp's part of one.
struct TileOrigin {
  int batch, m, n;
};
