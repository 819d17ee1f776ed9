// Turns each expert's count of rows into the lists of spans, with a thread for each expert.

#pragma once

#include "ptx.cuh"
#include "routing.cuh"

// This is also the most experts.
constexpr int kSortThreads = 1024;

// What the experts take: rows, and spans in each GEMM's list.
struct Usage {
  u32 of[3];
};

// The sum over the threads before this one. Every thread of the CTA must call it.
DEVICE Usage exclusive_scan(Usage own, int experts) {
  const int warps = ceil_div(experts, 32);
  __shared__ u32 warp_totals[3][32];
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  Usage sums = own;
  if (warp < warps) {
#pragma unroll
    for (int i = 0; i < 3; ++i) {
#pragma unroll
      for (int distance = 1; distance < 32; distance *= 2) {
        const u32 below = __shfl_up_sync(0xffffffff, sums.of[i], distance);
        if (lane >= distance) sums.of[i] += below;
      }
      if (lane == 31) warp_totals[i][warp] = sums.of[i];
    }
  }
  __syncthreads();
  if (warp < warps) {
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      const u32 earlier = lane < warp ? warp_totals[i][lane] : 0;
      sums.of[i] += __reduce_add_sync(0xffffffff, earlier) - own.of[i];
    }
  }
  return sums;
}

// The CTAs share out each expert's spans.
DEVICE void list_spans(SpanList* list, u32 before, u32 count, Span span, bool is_last) {
  for (u32 index = blockIdx.x; index < count; index += gridDim.x) {
    span.index_in_expert = index;
    list->spans[before + index] = span;
  }
  if (blockIdx.x == 0 && is_last) {
    list->count = before + count;
    list->claimed = 0;
  }
}
