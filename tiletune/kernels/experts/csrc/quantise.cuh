// Rounds a GEMM's input to e4m3. Each group of values, which is 128 of a row or the whole row, gets
// the scale that takes its largest to 448.

#pragma once

#include "ptx.cuh"
#include "vector.cuh"

#ifdef QUANTISES

constexpr int kQuantiseThreads = 256;
constexpr int kGroupLanes = Config::kBlockScales ? 8 : 32;
// The vectors that a lane keeps in registers. It reads those of a longer row twice.
constexpr int kHeldVectors = Config::kBlockScales ? 2 : 8;

DEVICE uint2 to_e4m3(const Vector& vector, float factor) {
  u16 pairs[kVectorWidth / 2];
#pragma unroll
  for (int i = 0; i < kVectorWidth / 2; ++i) {
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;"
        : "=h"(pairs[i])
        : "f"(vector.values[2 * i + 1] * factor), "f"(vector.values[2 * i] * factor));
  }
  return {pairs[0] | u32(pairs[1]) << 16, pairs[2] | u32(pairs[3]) << 16};
}

DEVICE float largest_of(const Vector& vector, float so_far) {
#pragma unroll
  for (float value : vector.values) so_far = fmaxf(so_far, fabsf(value));
  return so_far;
}

// `follows_gemm`: the kernel before has passed its own PDL wait, so the next may start at once.
extern "C" __global__ void __launch_bounds__(kQuantiseThreads)
    quantise(uint2* quantised, float* scales, const uint4* input, int follows_gemm, int rows,
             int columns) {
  const int vectors = (Config::kBlockScales ? 128 : columns) / kVectorWidth;
  const u64 groups = u64(rows) * (Config::kBlockScales ? columns / 128 : 1);
  const u64 group = (u64(blockIdx.x) * kQuantiseThreads + threadIdx.x) / kGroupLanes;
  const int lane = threadIdx.x % kGroupLanes, end = group < groups ? vectors : 0;
  input += group * vectors, quantised += group * vectors;
  if (follows_gemm) griddepcontrol_launch_dependents();
  griddepcontrol_wait();
  griddepcontrol_launch_dependents();

  uint4 held[kHeldVectors];
#pragma unroll
  for (int i = 0; i < kHeldVectors; ++i) {
    const int at = i * kGroupLanes + lane;
    held[i] = at < end ? load_fresh(input + at) : uint4{};
  }
  float largest = 1e-10f;
#pragma unroll
  for (const uint4& bits : held) largest = largest_of(Vector::of(bits), largest);
  for (int at = kHeldVectors * kGroupLanes + lane; at < end; at += kGroupLanes) {
    largest = largest_of(Vector::of(load_fresh(input + at)), largest);
  }
#pragma unroll
  for (int distance = kGroupLanes / 2; distance > 0; distance /= 2) {
    largest = fmaxf(largest, __shfl_xor_sync(0xffffffff, largest, distance));
  }

  const float factor = 448 / largest;
  if (lane == 0 && end > 0) scales[group] = largest / 448;
#pragma unroll
  for (int i = 0; i < kHeldVectors; ++i) {
    const int at = i * kGroupLanes + lane;
    if (at < end) quantised[at] = to_e4m3(Vector::of(held[i]), factor);
  }
  for (int at = kHeldVectors * kGroupLanes + lane; at < end; at += kGroupLanes) {
    quantised[at] = to_e4m3(Vector::of(load_fresh(input + at)), factor);
  }
}

#endif
