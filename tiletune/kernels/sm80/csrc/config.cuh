// The default config, for bf16. A job compiles with a generated file of this form in its place.

#pragma once

#include "common.cuh"

#define PTX_TYPE "bf16"

struct Config {
  static constexpr int kElementBytes = 2;
  static constexpr bool kOutIsBf16 = true;
  static constexpr bool kHasScales = false;
  static constexpr bool kHasAlpha = false;
  static constexpr bool kHasBeta = false;
  static constexpr bool kHasBias = false;
  static constexpr bool kEpiloguePrefetch = false;
  static constexpr int kTileM = 128;
  static constexpr int kTileN = 128;
  static constexpr int kTileK = 64;
  static constexpr int kStages = 3;
  static constexpr int kWarpsM = 2;
  static constexpr int kWarpsN = 2;
  static constexpr int kCopyElements = 8;
  static constexpr int kCopyThreadsK = 8;
  static constexpr int kMatricesB = 4;
  static constexpr int kSwizzleReadMask = 448;
  static constexpr int kSwizzleChangedMask = 56;
  static constexpr int kSwizzleRight = 3;
  static constexpr int kSwizzleLeft = 0;
  using Out = u16;
};

struct TileA {
  static constexpr int kRows = 128;
  static constexpr int kStart = 0;
  static constexpr int kPitch = 8192;
  static constexpr bool kWritesSeparable = true;
  static constexpr bool kReadsSeparable = true;
  static DEVICE constexpr u32 offset(u32 row, u32 k) { return row * 64 + k * 1; }
};

struct TileB {
  static constexpr int kRows = 128;
  static constexpr int kStart = 24576;
  static constexpr int kPitch = 8192;
  static constexpr bool kWritesSeparable = true;
  static constexpr bool kReadsSeparable = true;
  static DEVICE constexpr u32 offset(u32 row, u32 k) { return row * 64 + k * 1; }
};
