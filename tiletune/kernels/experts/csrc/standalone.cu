// The grouped GEMM by itself. Its rows come sorted, so a small kernel only lists the spans.

#include "grouped_gemm.cu"
#include "span_lists.cuh"

// `ends` has the end of each group. One that lies outside the rows, or before an earlier one, is
// moved to the nearest place that does not, so that no value leads outside the matrices.
extern "C" __global__ void __launch_bounds__(kSortThreads)
    list_groups(const int* ends, int groups, int rows, SpanList* list) {
  __shared__ int clamped[kSortThreads];
  const int group = threadIdx.x;
  griddepcontrol_wait();
  griddepcontrol_launch_dependents();
  if (group < groups) clamped[group] = min(load_fresh(ends + group), rows);
  __syncthreads();

  int first = 0, count = 0;
  if (group < groups) {
    for (int earlier = 0; earlier < group; ++earlier) first = max(first, clamped[earlier]);
    count = max(first, clamped[group]) - first;
  }
  const u32 spans = ceil_div(count, kSpanRows), before = exclusive_scan({{spans}}, groups).of[0];
  if (group < groups) list_spans(list, before, spans, {group, first, count}, group == groups - 1);
}
