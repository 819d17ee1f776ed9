// Small pieces that every family uses.

#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

#define DEVICE __device__ __forceinline__

// The activation of a gated epilogue, which gives activation(gate) * up.
enum class Gate { kNone, kSwiglu, kGeglu, kGegluTanh };

// A constant as an argument, which selects an overload.
template <int kValue>
struct Int {
  static constexpr int value = kValue;
};

DEVICE int ceil_div(int value, int divisor) { return (value + divisor - 1) / divisor; }

DEVICE u32 shared_address(const void* pointer) {
  return static_cast<u32>(__cvta_generic_to_shared(pointer));
}
