// out[token] = the sum of its experts' rows, each times its routing weight. The sum is in fp32 and
// in the order of topk_ids, so its bits are the same on every run, which atomics would not give.

#pragma once

#include "ptx.cuh"
#include "vector.cuh"

constexpr int kSumThreads = 128;
// The rows that a thread has in flight.
constexpr int kSumBatch = 8;

// topk_weights, in fp32 or in the output's type.
DEVICE float routing_weight(const void* weights, int bytes, u32 pair) {
  return bytes == 4 ? load_fresh(static_cast<const float*>(weights) + pair)
                    : widen(load_fresh(static_cast<const u16*>(weights) + pair));
}

// The routing is final before the down GEMM starts, so only the loads of its rows wait for it.
extern "C" __global__ void __launch_bounds__(kSumThreads)
    weighted_sum(uint4* out, const uint4* rows, const int* row_of_pair, ROUTING_PARAMETERS,
                 const void* topk_weights, int weight_bytes, int tokens, int hidden) {
  const u32 vectors = hidden / kVectorWidth, ctas_of_token = ceil_div(vectors, kSumThreads);
  const u32 token = blockIdx.x / ctas_of_token;
  const u32 vector = blockIdx.x % ctas_of_token * kSumThreads + threadIdx.x;
  const ExpertIds ids = IDS_OF_PARAMETERS;
  griddepcontrol_launch_dependents();

  Vector sum = {};
  for (u32 first = 0; first < top_k; first += kSumBatch) {
    // A lane reads one pair's routing for its warp. The row is negative where there is no expert.
    const u32 slot = first + threadIdx.x % kSumBatch, pair = token * top_k + slot;
    int row = -1;
    float weight = 0;
    if (slot < top_k) {
      row = tokens > 1                  ? load_fresh(row_of_pair + pair)
            : ids.at(pair) == kNoExpert ? -1
                                        : int(pair) * kRowStep;
      weight = routing_weight(topk_weights, weight_bytes, pair);
    }
    // The weight of a pair with no expert may be anything, a NaN too.
    if (row < 0) weight = 0;
    griddepcontrol_wait();

    uint4 bits[kSumBatch];
#pragma unroll
    for (int i = 0; i < kSumBatch; ++i) {
      const int at = __shfl_sync(0xffffffff, row, i);
      const bool is_read = at >= 0 && vector < vectors;
      bits[i] = is_read ? load_fresh(rows + u64(at) * vectors + vector) : uint4{};
    }
#pragma unroll
    for (int i = 0; i < kSumBatch; ++i) {
      if (first + i >= top_k) break;
      const Vector term = Vector::of(bits[i]);
      const float factor = __shfl_sync(0xffffffff, weight, i);
#pragma unroll
      for (int j = 0; j < kVectorWidth; ++j) sum.values[j] += factor * term.values[j];
    }
  }
  if (vector < vectors) out[u64(token) * vectors + vector] = sum.rounded();
}
