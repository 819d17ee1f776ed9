// A counting sort of the pairs by expert, in one launch.
//
// Every CTA counts all pairs, which costs less than a second launch to share the counts, and then
// places only its own part of them. The order within an expert varies from run to run. No result
// depends on it, since a token is a column of its own in every WGMMA.

#pragma once

#include "span_lists.cuh"

// Adds the pairs before `own` to `before`, and the others to `rest`.
template <class Id>
DEVICE void count_pairs(ExpertIds ids, u32 own, u32 pairs, u32* before, u32* rest) {
  constexpr int kInFlight = 16;
  for (u32 first = threadIdx.x; first < pairs; first += kInFlight * kSortThreads) {
    Id loaded[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const u32 pair = first + i * kSortThreads;
      loaded[i] = pair < pairs ? load_fresh(static_cast<const Id*>(ids.data) + pair) : ids.experts;
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      u32* counts = first + i * kSortThreads < own ? before : rest;
      if (loaded[i] < ids.experts) atomicAdd(&counts[loaded[i]], 1);
    }
  }
}

extern "C" __global__ void __launch_bounds__(kSortThreads)
    sort(ROUTING_PARAMETERS, int tokens, int* token_of_row, int* row_of_pair,
         SpanList* gate_up_spans, int gate_up_span_rows, SpanList* down_spans, int down_span_rows) {
  // `cursors` first counts the pairs before this CTA's own, and `rest` the others.
  __shared__ u32 cursors[kSortThreads], rest[kSortThreads];
  const ExpertIds ids = IDS_OF_PARAMETERS;
  const int expert = threadIdx.x;
  const bool has_expert = expert < experts;
  const u32 pairs = tokens * top_k, share = ceil_div(pairs, gridDim.x);
  const u32 first = min(blockIdx.x * share, pairs), end = min(first + share, pairs);
  if (has_expert) cursors[expert] = rest[expert] = 0;
  __syncthreads();
  griddepcontrol_wait();
  griddepcontrol_launch_dependents();

  if (id_bytes == 8) {
    count_pairs<u64>(ids, first, pairs, cursors, rest);
  } else {
    count_pairs<u32>(ids, first, pairs, cursors, rest);
  }
  // This load is in flight during the scan.
  const u64 first_id = first + threadIdx.x < end ? ids.load(first + threadIdx.x) : 0;
  __syncthreads();

  const int rows = has_expert ? cursors[expert] + rest[expert] : 0;
  const Usage own{{u32(ceil_div(rows, kRowStep) * kRowStep), u32(ceil_div(rows, gate_up_span_rows)),
                   u32(ceil_div(rows, down_span_rows))}};
  const Usage before = exclusive_scan(own, experts);
  if (has_expert) {
    cursors[expert] += before.of[0];
    const Span span{expert, int(before.of[0]), rows};
    list_spans(gate_up_spans, before.of[1], own.of[1], span, expert == experts - 1);
    list_spans(down_spans, before.of[2], own.of[2], span, expert == experts - 1);
  }
  __syncthreads();

  for (u32 pair = first + threadIdx.x; pair < end; pair += kSortThreads) {
    const int its_expert = ids.expert_of(pair < first + kSortThreads ? first_id : ids.load(pair));
    const int row = its_expert == kNoExpert ? -1 : int(atomicAdd(&cursors[its_expert], 1));
    if (row >= 0) token_of_row[row] = pair / top_k;
    row_of_pair[pair] = row;
  }
}
