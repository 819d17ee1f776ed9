// An expert layer's reference, one plain step at a time in fp32. It follows harness.cu in one
// source. The host sorts the pairs, so that each expert's rows are consecutive.

// Multiplies the first `first` elements of every `period` by one factor, and the rest by the other.
extern "C" __global__ void scale_parts(Elements elements, u64 period, u64 first, float of_first,
                                       float of_rest) {
  FOR_EACH_INDEX(i, elements.count) {
    elements.set(i, elements.get(i) * (i % period < first ? of_first : of_rest));
  }
}

extern "C" __global__ void gather_rows(Elements x, const int* token_of_row, Elements rows, int k) {
  FOR_EACH_INDEX(i, rows.count) rows.set(i, x.get(u64(token_of_row[i / k]) * k + i % k));
}

// Rounds to e4m3, with a scale for each `group` values that takes their largest to 448.
extern "C" __global__ void round_to_e4m3(Elements rows, int group) {
  const Elements e4m3{nullptr, 0, kE4m3};
  FOR_EACH_INDEX(i, rows.count / group) {
    float* values = static_cast<float*>(rows.data) + i * group;
    float largest = 1e-10f;
    for (int j = 0; j < group; ++j) largest = fmaxf(largest, fabsf(values[j]));
    const float factor = 448 / largest, scale = largest / 448;
    for (int j = 0; j < group; ++j)
      values[j] = e4m3.decode(e4m3.encode(values[j] * factor)) * scale;
  }
}

// The grid's y is the expert, and its x has blocks enough for the busiest.
extern "C" __global__ void multiply_by_expert(float* rows, Elements weights, float* products,
                                              const int* first_rows, int n, int k, Scales scales) {
  const u64 expert = blockIdx.y, first = first_rows[expert];
  const int m = first_rows[expert + 1] - first;
  if (blockIdx.x >= (m + kTile - 1) / kTile * ((n + kTile - 1) / kTile)) return;
  weights.data = static_cast<u8*>(weights.data) + expert * n * k * weights.width();
  if (scales.data) scales.data += expert * scales.batch_stride;
  multiply<float>({rows + first * k, 0, kF32}, weights, products + first * n, m, n, k, true, true,
                  Scales{}, scales);
}

extern "C" __global__ void add_expert_bias(Elements products, Elements bias,
                                           const int* expert_of_row, int n) {
  FOR_EACH_INDEX(i, products.count) {
    products.set(i, products.get(i) + bias.get(u64(expert_of_row[i / n]) * n + i % n));
  }
}

// In the order of ACTIVATIONS in experts.py. The first three are those of Gate.
enum Activation : int { kClamped = 3, kOai, kSilu, kGelu, kGeluTanh, kRelu, kRelu2 };

// `like` gives the type that the results are rounded to.
extern "C" __global__ void activate_rows(const float* products, Elements activated, Elements like,
                                         int width, int kind, float limit) {
  FOR_EACH_INDEX(i, activated.count) {
    const bool is_gated = kind < kSilu;
    const float* at = products + i + (is_gated ? i / width * width : 0);
    float gate = at[0], up = is_gated ? at[width] : 1;
    if (kind == kClamped || kind == kOai) {
      gate = fminf(gate, limit);
      up = fminf(fmaxf(up, -limit), limit) + (kind == kOai);
    }
    float value = fmaxf(gate, 0);
    if (kind == kRelu2) value *= value;
    if (kind == kOai) value = gate / (1 + exp(-1.702 * gate));
    if (kind == kClamped) value = activate(kSwiglu, gate);
    if (kind < kClamped) value = activate(Gate(kind), gate);
    if (kind >= kSilu && kind < kRelu) value = activate(Gate(kind - kSilu), gate);
    activated.set(i, like.decode(like.encode(value * up)));
  }
}

// How far a row's products may be off: `share` of their root mean square, or of `least_size`.
extern "C" __global__ void row_errors(const float* products, Elements errors, int n, float share,
                                      float least_size) {
  FOR_EACH_INDEX(row, errors.count) {
    float squares = 0;
    for (int j = 0; j < n; ++j) squares += products[row * n + j] * products[row * n + j];
    errors.set(row, share * fmaxf(sqrtf(squares / n), least_size));
  }
}

// `slack` gets how far each element may be off before it is rounded. The errors of different rows
// are independent, and a product that lies within its error of a tie may round the other way.
extern "C" __global__ void sum_rows(const float* products, const float* errors,
                                    const int* row_of_pair, Elements weights, Elements out,
                                    float* slack, Elements like, int top_k, int n) {
  const auto rounded = [&](float value) { return like.decode(like.encode(value)); };
  const float ulp = like.type == kBf16 ? 0x1p-7f : 0x1p-10f;
  FOR_EACH_INDEX(i, out.count) {
    double sum = 0, variance = 0, rounding = 0;
    for (u64 pair = i / n * top_k; pair < (i / n + 1) * top_k; ++pair) {
      const int row = row_of_pair[pair];
      if (row < 0) continue;
      const float product = products[u64(row) * n + i % n], error = errors[row];
      const double weight = weights.get(pair);
      const float flip = rounded(product + error) - rounded(product - error);
      sum += weight * rounded(product);
      variance += weight * error * weight * error;
      rounding +=
          fabs(weight) * (fminf(flip, ulp * (fabsf(product) + error)) + 0x1p-20f * fabsf(product));
    }
    out.set(i, sum);
    slack[i] = sqrt(variance) + rounding;
  }
}
