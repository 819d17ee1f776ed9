// Eight 16-bit values, which is what a thread loads or stores at once.

#pragma once

#include "output.cuh"
#include "routing.cuh"

constexpr int kVectorWidth = 8;

struct Vector {
  float values[kVectorWidth];

  static DEVICE Vector of(uint4 bits) {
    const u32 words[] = {bits.x, bits.y, bits.z, bits.w};
    Vector vector;
#pragma unroll
    for (int i = 0; i < kVectorWidth; ++i)
      vector.values[i] = widen(u16(words[i / 2] >> i % 2 * 16));
    return vector;
  }

  DEVICE uint4 rounded() const {
    const auto pair = [&](int i) { return pack_pair({values[i], values[i + 1]}); };
    return {pair(0), pair(2), pair(4), pair(6)};
  }
};
