// Split-K in two kernels. Each split of `gemm` stores its partial sums in the workspace, and
// `reduce` then adds them up, always in the same order, and writes D.
//
// No CTA waits for another, so the splits need not run at once. That is not a given on a green
// context, under MPS, or beside other streams. The workspace needs no clearing either.

#pragma once

#include "results.cuh"

constexpr int kReduceThreads = 128;

// fp32, as [split][batch][M][N], with N rounded up to a whole pair.
struct PartialSums {
  float2* pairs;
  u32 pairs_per_row, pairs_per_split;

  DEVICE PartialSums(float2* workspace, int m, int n, int batches)
      : pairs(workspace),
        pairs_per_row(ceil_div(n, 2)),
        pairs_per_split(pairs_per_row * m * batches) {}

  DEVICE float2* of_split(u32 split) const { return pairs + split * pairs_per_split; }
};

// For each of a lane's pairs: visit(row, the lane's first column, the step from it, left, right).
template <class Visitor>
DEVICE void for_each_pair(TileOrigin origin, const Results& results, Visitor visit) {
#pragma unroll
  for (int atom = 0; atom < kAtomsM; ++atom) {
#pragma unroll
    for (int group = 0; group < Config::kAtomN / 8; ++group) {
      const Quad quad = results.at(atom, group);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        visit(origin.m + atom * kAtomStrideM + half * 8 + results.lane / 4,
              origin.n + results.lane % 4 * 2, 8 * group, quad.values[half][0],
              quad.values[half][1]);
      }
    }
  }
}

// With swap_ab, a pair lies in two rows of D. Before `end`: visit(D's row, D's column, the sum).
template <class Visitor>
DEVICE void for_each_element(TileOrigin origin, TileCoord end, const Results& results,
                             Visitor visit) {
  for_each_pair(origin, results, [&](int row, int first, int step, float left, float right) {
    const int room = row < end.m ? end.n - first : 0;
    if (step < room) visit(first + step, row, left);
    if (step + 1 < room) visit(first + step + 1, row, right);
  });
}

struct SplitEpilogue {
  PartialSums partial_sums;
  u32 split;
  int width;

  DEVICE void store(const Output& output, TileOrigin origin, const Results& results, int) const {
    if constexpr (Config::kSwapped) {
      store_transposed(output, origin, results);
    } else {
      store_pairs(output, origin, results);
    }
  }

  DEVICE void store_pairs(const Output& output, TileOrigin origin, const Results& results) const {
    if (__builtin_expect(split_count() == 1, false)) {
      for_each_pair(origin, results, [&](int row, int first, int step, float left, float right) {
        output.store<false>(output.line(origin.batch, row, first), step, left, right);
      });
      return;
    }
    float2* own = partial_sums.of_split(split);
    for_each_pair(origin, results, [&](int row, int first, int step, float left, float right) {
      float2* line = own + (origin.batch * output.m + row) * partial_sums.pairs_per_row + first / 2;
      if (row < output.m && step < output.n - first) line[step / 2] = {left, right};
    });
  }

  DEVICE void store_transposed(const Output& output, TileOrigin origin,
                               const Results& results) const {
    const TileCoord end{output.n, min(origin.n + width, output.m)};
    if (__builtin_expect(split_count() == 1, false)) {
      for_each_element(origin, end, results, [&](int row, int column, float sum) {
        store_pair<false>(output.d + output.line(origin.batch, row, column).offset, 1, {sum, 0});
      });
      return;
    }
    float* own = &partial_sums.of_split(split)->x;
    for_each_element(origin, end, results, [&](int row, int column, float sum) {
      own[(origin.batch * output.m + row) * 2 * partial_sums.pairs_per_row + column] = sum;
    });
  }

  DEVICE void drain() const {}
};

// One thread for each pair of D.
DEVICE void reduce_pair(PartialSums partial_sums, int splits, u32 index, Output output) {
  const u32 row = index / partial_sums.pairs_per_row;
  const u32 column = index % partial_sums.pairs_per_row * 2;
  float2 total = {};
  // A trip to L2 is most of this kernel's time, so the loads of a batch all start before any sum.
  constexpr int kBatch = Config::kSplits < 32 ? Config::kSplits : 32;
  for (int first = 0; first < Config::kSplits; first += kBatch) {
    float2 loaded[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      loaded[i] =
          first + i < splits ? load_from_l2(partial_sums.of_split(first + i) + index) : float2{};
    }
#pragma unroll
    for (const float2 pair : loaded) total.x += pair.x, total.y += pair.y;
  }
  // The splits have applied the scales.
  output.scale = 1;
  output.store<false>(output.line(row / output.m, row % output.m, column), 0, total.x, total.y);
}
