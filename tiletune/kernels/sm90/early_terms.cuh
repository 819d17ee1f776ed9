// The bias, and FP8's scale for each row and column. They are loaded before the main loop, because
// in the epilogue every chunk would wait for L2. A warp's lanes share out the columns.

constexpr int kColumnsPerLane = (kAtomN + 31) / 32;

struct EarlyTerms {
  float row_scales[kAtomsM][2], column_scales[kColumnsPerLane];
  Out bias[kColumnsPerLane];

  // What lies past an edge is never stored, so the last value serves.
  DEVICE EarlyTerms(const Output& output, const float* a_scale, const float* b_scale, Place origin,
                    int lane) {
#pragma unroll
    for (int i = 0; i < kColumnsPerLane; ++i) {
      const int column = min(origin.n + 32 * i + lane, output.n - 1);
      if (kRowScales) column_scales[i] = b_scale[u64(origin.batch) * output.n + column];
      if (kEarlyBias) bias[i] = output.bias[column];
    }
#pragma unroll
    for (int i = 0; i < 2 * kAtomsM; ++i) {
      const int row = min(origin.m + i / 2 * kAtomStrideM + i % 2 * 8 + lane / 4, output.m - 1);
      if (kRowScales) row_scales[i / 2][i % 2] = a_scale[u64(origin.batch) * output.m + row];
    }
  }

  // Returns what is left for the epilogue to do.
  DEVICE Output apply(Output output, Accumulators& sums, int lane) const {
#pragma unroll
    for (int i = 0; i < kAtomN / 4; ++i) {
      const int group = i / 2, holder = group % 4 * 8 + lane % 4 * 2 + i % 2;
      float scale = output.scale, added = 0;
      if (kRowScales) scale *= __shfl_sync(0xffffffff, column_scales[group / 4], holder);
      if (kEarlyBias)
        added = __shfl_sync(0xffffffff, own_split() ? 0 : widen(bias[group / 4]), holder);
#pragma unroll
      for (int row = 0; row < 2 * kAtomsM; ++row) {
        float& sum = sums[row / 2][4 * group + row % 2 * 2 + i % 2];
        sum *= kRowScales ? scale * row_scales[row / 2][row % 2] : scale;
        if (kEarlyBias) sum += added;
      }
    }
    output.scale = 1;
    return output;
  }
};
