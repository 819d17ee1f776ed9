// Turns a word of eight codes into the four registers of WGMMA's A operand. A register holds two
// neighbours along K, one from each half of the word. Even registers are of the thread's upper row,
// and odd ones of the row 8 below.
//
// Every weight is (code - zero point) * scale rounded once, as a dequantiser gives it. At the
// memory floor an SM has time for about 40 instructions a word. These take:
//
//           int4   with zero points   MXFP4
//   bf16      9          13             15
//   f16      13          13             22
//
// In bf16, masked bits are read as a subnormal number, which needs no conversion. The factor that
// would restore it is out of range, so weights stay 2^24 too small until the epilogue.

#pragma once

#include "config.cuh"

inline constexpr int kUnpackedShift = Config::kOutIsBf16 ? 24 : 0;
// What the sums must be multiplied by.
inline constexpr float kUnpackedScale = 1 << kUnpackedShift;

struct Fragment {
  u32 pairs[4];
};

DEVICE constexpr u32 both_halves(u32 bits) { return bits * 0x10001; }

DEVICE constexpr u32 power_of_two(int exponent) {
  return Config::kOutIsBf16 ? (127 + exponent) << 7 : (15 + exponent) << 10;
}

// The low half of `pair` for the upper row, and the high half for the lower one.
DEVICE u32 of_row(u32 pair, int row) {
  u32 result;
  if (row == 0)
    asm("{ .reg .b16 a, b; mov.b32 {a, b}, %1; mov.b32 %0, {a, a}; }" : "=r"(result) : "r"(pair));
  if (row == 1)
    asm("{ .reg .b16 a, b; mov.b32 {a, b}, %1; mov.b32 %0, {b, b}; }" : "=r"(result) : "r"(pair));
  return result;
}

// With an explicit rounding mode, ptxas does not contract these into an FMA.
DEVICE u32 multiply_pair(u32 a, u32 b) {
  asm("mul.rn." PTX_TYPE "x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

DEVICE u32 subtract_pair(u32 a, u32 b) {
  asm("sub.rn." PTX_TYPE "x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

DEVICE u32 multiply_add_pair(u32 a, u32 b, u32 c) {
  asm("fma.rn." PTX_TYPE "x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

// One instruction each. The compiler would take two, since both constants cannot be immediates.
DEVICE u32 and_or(u32 value, u32 mask, u32 added) {
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(value) : "r"(mask), "r"(added));
  return value;
}

DEVICE u32 select_bits(u32 mask, u32 where_set, u32 elsewhere) {
  asm("lop3.b32 %0, %0, %1, %2, 0xe4;" : "+r"(where_set) : "r"(elsewhere), "r"(mask));
  return where_set;
}

// Register i has the nibble i of each half.
struct Int4Unpacker {
  // 8 * scale is exact, so one FMA rounds as a subtraction and a multiplication would.
  static constexpr bool kIsOneFma = Config::kOutIsBf16 && !Packing::kHasZeroPoints;

  u32 factors, offsets[2];

  // A row's nibble of the low byte, as a number in place. In bf16 that is code * 2^-133, or 16
  // times as much for the lower row. In f16 it is code + 1,024, or code + 64.
  static DEVICE u32 in_place(u32 bits, int row) {
    const u32 mask = both_halves(0xf << 4 * row);
    if constexpr (Config::kOutIsBf16) return bits & mask;
    return and_or(bits, mask, both_halves(power_of_two(10 - 4 * row)));
  }

  DEVICE Int4Unpacker(u32 scales, u32 zero_points) : factors(scales) {
    if constexpr (Config::kOutIsBf16) {
      constexpr int kExponent = 133 - kUnpackedShift;
      factors = multiply_pair(scales, power_of_two(kExponent) | power_of_two(kExponent - 4) << 16);
    }
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      if constexpr (kIsOneFma) {
        constexpr u32 kMinusEight = both_halves(0x8000 | power_of_two(3 - kUnpackedShift));
        offsets[row] = of_row(multiply_pair(scales, kMinusEight), row);
      } else {
        offsets[row] = in_place(both_halves(Packing::kHasZeroPoints ? zero_points : 0x88), row);
      }
    }
  }

  DEVICE Fragment unpack(u32 word) const {
    Fragment fragment;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = i % 2;
      const u32 codes = in_place(word >> i / 2 * 8, row), factor = of_row(factors, row);
      fragment.pairs[i] = kIsOneFma ? multiply_add_pair(codes, factor, offsets[row])
                                    : multiply_pair(subtract_pair(codes, offsets[row]), factor);
    }
    return fragment;
  }
};

// An e2m1's exponent and mantissa go where the 16-bit type's own meet, which gives value * 2^-126
// in bf16 and value * 2^-14 in f16. Signs lie apart from magnitudes, so that for half of the
// registers one shift moves both:
//
//   bit        15  14  13  12  11-9  8-6  5-3  2-0
//   register    0   2   3   1    3    0    1    2
struct Mxfp4Unpacker {
  static constexpr int kMagnitudeBit = Config::kOutIsBf16 ? 6 : 9;

  u32 factors;

  // An e8m0 scale is the exponent field of an fp32, and so of a bf16.
  DEVICE Mxfp4Unpacker(u32 scales, u32) {
    if constexpr (Config::kOutIsBf16) {
      factors = (__byte_perm(scales, 0, 0x4140) << 7) + both_halves((126 - kUnpackedShift) << 7);
    } else {
      const float upper = __uint_as_float((scales & 0xff) << 23);
      const float lower = __uint_as_float(scales >> 8 << 23);
      asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(factors) : "f"(lower), "f"(upper));
    }
  }

  DEVICE u32 unpack_pair(u32 word, int sign_bit, int magnitude_bit, int row) const {
    constexpr u32 kSigns = both_halves(0x8000), kMagnitudes = both_halves(7 << kMagnitudeBit);
    const int sign_shift = 15 - sign_bit, shift = kMagnitudeBit - magnitude_bit;
    u32 bits = shift < 0 ? word >> -shift : word << shift;
    if (shift != sign_shift) bits = select_bits(kSigns, word << sign_shift, bits);
    bits &= kSigns | kMagnitudes;
    if constexpr (!Config::kOutIsBf16) bits = multiply_pair(bits, both_halves(power_of_two(14)));
    return multiply_pair(bits, of_row(factors, row));
  }

  DEVICE Fragment unpack(u32 word) const {
    return {unpack_pair(word, 15, 6, 0), unpack_pair(word, 12, 3, 1), unpack_pair(word, 14, 0, 0),
            unpack_pair(word, 13, 9, 1)};
  }
};

DEVICE auto make_unpacker(u32 scales, u32 zero_points) {
  if constexpr (Packing::kIsMxfp4) {
    return Mxfp4Unpacker(scales, zero_points);
  } else {
    return Int4Unpacker(scales, zero_points);
  }
}
