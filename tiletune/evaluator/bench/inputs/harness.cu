// Makes inputs, computes references and checks outputs. It shares no code with any kernel under
// test, and uses neither tensor cores nor cuBLAS.

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

#define FOR_EACH_INDEX(i, count) \
  for (u64 i = u64(blockIdx.x) * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)

// In the order of ARRAY_TYPES in array_types.py.
enum Type : u64 { kBf16, kF16, kE4m3, kTf32, kF32, kE5m2, kBool, kI8, kU8, kI16, kI32, kU32, kI64 };

struct Elements {
  void* data;
  u64 count;
  Type type;

  __device__ bool is_integer() const { return type >= kBool; }

  __device__ int width() const {
    if (type <= kF16 || type == kI16) return 2;
    if (type == kE4m3 || (type >= kE5m2 && type <= kU8)) return 1;
    return type == kI64 ? 8 : 4;
  }

  __device__ u64 bits(u64 i) const {
    if (width() == 2) return static_cast<u16*>(data)[i];
    if (width() == 8) return static_cast<u64*>(data)[i];
    return width() == 1 ? static_cast<u8*>(data)[i] : static_cast<u32*>(data)[i];
  }

  // All ones: in every floating-point type a NaN, and one that arithmetic does not produce.
  __device__ bool is_poison(u64 i) const { return bits(i) == ~0ull >> (64 - 8 * width()); }

  // This and the three after it are for floating-point types.
  __device__ float decode(u32 bits) const {
    if (width() == 4) return __uint_as_float(bits);
    if (type == kBf16) return __uint_as_float(bits << 16);
    // An e5m2 is the top of an f16. So is an e4m3, but for the exponent's width and bias.
    u16 half = type == kE5m2 ? bits << 8 : bits;
    if (type == kE4m3)
      half = (bits & 0x7f) == 0x7f ? 0x7fff : (bits & 0x80) << 8 | (bits & 0x7f) << 7;
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
    return type == kE4m3 ? value * 256 : value;
  }

  __device__ u32 encode(float value) const {
    u16 narrow = 0;
    u32 wide = __float_as_uint(value);
    if (type == kBf16) asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(narrow) : "f"(value));
    if (type == kF16) asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow) : "f"(value));
#if __CUDA_ARCH__ >= 890
    if (type == kE4m3) asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(narrow) : "f"(value));
    if (type == kE5m2) asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %1;" : "=h"(narrow) : "f"(value));
#endif
    if (width() == 1) return narrow & 0xff;
    return type == kF32 ? wide : type == kTf32 ? wide & 0xffffe000 : narrow;
  }

  __device__ float get(u64 i) const { return decode(bits(i)); }

  __device__ void set(u64 i, float value) const {
    if (width() == 1) static_cast<u8*>(data)[i] = encode(value);
    if (width() == 2) static_cast<u16*>(data)[i] = encode(value);
    if (width() == 4) static_cast<u32*>(data)[i] = encode(value);
  }
};

// Steele, Lea and Flood's SplitMix64, used as a counter-based generator.
__device__ u64 random_bits(u64 seed, u64 index) {
  u64 bits = seed + (index + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

__device__ float unit_interval(u32 bits) { return ((bits >> 9) + 0.5f) * 0x1p-23f; }

extern "C" __global__ void fill_constant(Elements elements, float value) {
  FOR_EACH_INDEX(i, elements.count) elements.set(i, value);
}

// Integers from 1 to `limit` in size, of either sign, or zero with probability 1 - density.
extern "C" __global__ void fill_integers(Elements elements, u64 seed, int limit, float density) {
  FOR_EACH_INDEX(i, elements.count) {
    const u64 bits = random_bits(seed, i);
    const int size = unit_interval(bits >> 32) < density ? 1 + (u32(bits) >> 1) % limit : 0;
    elements.set(i, bits & 1 ? size : -size);
  }
}

extern "C" __global__ void fill_normal(Elements elements, u64 seed) {
  FOR_EACH_INDEX(i, elements.count) {
    const u64 bits = random_bits(seed, i);
    const float radius = sqrtf(-2 * logf(unit_interval(bits >> 32)));
    elements.set(i, radius * __cosf(6.2831853f * unit_interval(bits)));
  }
}

// A word of packed 4-bit weights whose eight codes are all `code`.
__device__ u32 word_of(u32 code, bool is_mxfp4) {
  return is_mxfp4 ? (code & 7) * 0x02490249 | (code >> 3) * 0xf000f000 : code * 0x11111111;
}

// packed_layout.py has the layout.
// Codes are random, but 16 neighbouring threads have all 16 at each place of each of their words.
// Zero points are random. With `is_exact` a scale is 1 or 2, and otherwise any value from 1/8 to
// 1/2. An int4's scale has either sign, and an MXFP4's is a power of two. Parts of
// `part_blocks` take turns to have their scales multiplied by 2^even_shift and 2^odd_shift.
extern "C" __global__ void fill_packed(u32* words, u64 blocks, u32 block_words, u32 scale_words,
                                       Type dtype, bool is_mxfp4, bool is_exact, u64 seed,
                                       u64 part_blocks, int even_shift, int odd_shift) {
  constexpr u32 kHalfWords = 512;
  FOR_EACH_INDEX(i, blocks * block_words) {
    const u32 in_block = i % block_words, second_half = block_words - kHalfWords;
    const int shift = i / block_words / part_blocks % 2 ? odd_shift : even_shift;
    u32 word = random_bits(seed, i);
    if (in_block < kHalfWords || in_block >= second_half) {
      const u32 neighbour = (in_block < kHalfWords ? in_block : in_block - second_half) / 4 % 16;
      word = random_bits(seed, i - 4 * neighbour) ^ word_of(neighbour, is_mxfp4);
    } else if (in_block < kHalfWords + scale_words && is_mxfp4) {
      word = (word & 0x01010101) + u32((is_exact ? 127 : 125) + shift) * 0x01010101;
    } else if (in_block < kHalfWords + scale_words) {
      const auto scale = [&](u32 bits) {
        const float size =
            is_exact ? 1 + (bits >> 1 & 1) : 0.125f + 0.375f * unit_interval(bits << 16);
        return Elements{nullptr, 0, dtype}.encode(ldexpf(bits & 1 ? -size : size, shift));
      };
      word = scale(word) | scale(word >> 16) << 16;
    }
    words[i] = word;
  }
}

// A scale is for `rows` rows by 128 of K. The strides count scales. Null stands for all ones.
struct Scales {
  const float* data;
  u64 rows, batch_stride, row_stride, k_stride;

  __device__ float at(u64 batch, u32 row, u32 k) const {
    return data[batch * batch_stride + row / u32(rows) * row_stride + k / 128 * k_stride];
  }
};

// A block of 16 x 16 threads computes 128 x 128 elements, 16 of K at a time.
constexpr int kSide = 16, kEach = 8, kTile = kSide * kEach;
// A thread's rows come in runs of four, which it reads from shared memory as vectors.
constexpr int kRun = 4;

template <typename Sum>
using Slab = Sum[kSide][kTile + kRun];

__device__ int row_in_tile(int thread, int i) {
  return (i / kRun * kSide + thread) * kRun + i % kRun;
}

template <typename Bits>
__device__ void gather(u32 (&bits)[kEach], const void* data, u64 first, u64 stride, int count) {
  const Bits* at = static_cast<const Bits*>(data) + first;
  for (int i = 0; i < kEach; ++i, at += stride) bits[i] = i < count ? *at : 0;
}

// The rows of A or of B that one block multiplies.
struct Factor {
  Elements matrix;
  bool is_k_major;
  Scales scales;
  u64 batch;
  int first_row, rows, k;

  // All the loads come before any decoding, so that their latencies overlap.
  template <typename Sum>
  __device__ void load(Slab<Sum>& slab, int first_k) const {
    const int x = threadIdx.x % kSide, y = threadIdx.x / kSide;
    const int row = first_row + y, at_k = first_k + x;
    const int inside = at_k < k ? min(kEach, (rows - row + kSide - 1) / kSide) : 0;
    const u64 first =
        batch * rows * k + (is_k_major ? u64(row) * k + at_k : u64(at_k) * rows + row);
    const u64 stride = is_k_major ? u64(kSide) * k : kSide;
    u32 bits[kEach];
    if (matrix.width() == 1) {
      gather<u8>(bits, matrix.data, first, stride, inside);
    } else if (matrix.width() == 2) {
      gather<u16>(bits, matrix.data, first, stride, inside);
    } else {
      gather<u32>(bits, matrix.data, first, stride, inside);
    }
    for (int i = 0; i < kEach; ++i) slab[x][y + i * kSide] = matrix.decode(bits[i]);
#pragma unroll 1
    for (int i = 0; scales.data && i < inside; ++i) {
      slab[x][y + i * kSide] *= scales.at(batch, row + i * kSide, at_k);
    }
  }
};

template <typename Sum>
__device__ void multiply(Elements a, Elements b, float* d, int m, int n, int k, bool a_is_k_major,
                         bool b_is_k_major, Scales a_scales, Scales b_scales) {
  __shared__ __align__(32) Slab<Sum> a_slab, b_slab;
  const int x = threadIdx.x % kSide, y = threadIdx.x / kSide;
  const u32 tiles_m = (m + kTile - 1) / kTile, tiles_n = (n + kTile - 1) / kTile;
  const int first_row = blockIdx.x % tiles_m * kTile;
  const int first_column = blockIdx.x / tiles_m % tiles_n * kTile;
  const u64 batch = blockIdx.x / tiles_n / tiles_m;
  const Factor of_a{a, a_is_k_major, a_scales, batch, first_row, m, k};
  const Factor of_b{b, b_is_k_major, b_scales, batch, first_column, n, k};

  Sum sums[kEach][kEach] = {};
  for (int first_k = 0; first_k < k; first_k += kSide) {
    of_a.load(a_slab, first_k);
    of_b.load(b_slab, first_k);
    __syncthreads();
#pragma unroll 1
    for (int step = 0; step < kSide; ++step) {
      for (int i = 0; i < kEach; ++i) {
        for (int j = 0; j < kEach; ++j) {
          sums[i][j] += a_slab[step][row_in_tile(y, i)] * b_slab[step][row_in_tile(x, j)];
        }
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
#pragma unroll
    for (int j = 0; j < kEach; ++j) {
      const int row = first_row + row_in_tile(y, i), column = first_column + row_in_tile(x, j);
      if (row < m && column < n) d[(batch * m + row) * n + column] = sums[i][j];
    }
  }
}

// A second block on the SM computes while the first waits for its loads.
extern "C" __global__ void __launch_bounds__(256, 2)
    multiply_f32(Elements a, Elements b, float* d, int m, int n, int k, bool a_is_k_major,
                 bool b_is_k_major, Scales a_scales, Scales b_scales) {
  multiply<float>(a, b, d, m, n, k, a_is_k_major, b_is_k_major, a_scales, b_scales);
}

extern "C" __global__ void multiply_f64(Elements a, Elements b, float* d, int m, int n, int k,
                                        bool a_is_k_major, bool b_is_k_major, Scales a_scales,
                                        Scales b_scales) {
  multiply<double>(a, b, d, m, n, k, a_is_k_major, b_is_k_major, a_scales, b_scales);
}

// C and the bias have no elements where the problem lacks them.
extern "C" __global__ void apply_epilogue(Elements d, float scale, float beta, Elements c,
                                          Elements bias) {
  FOR_EACH_INDEX(i, d.count) {
    double value = double(scale) * d.get(i);
    if (c.count) value += double(beta) * c.get(i);
    if (bias.count) value += bias.get(i % bias.count);
    d.set(i, value);
  }
}

// In the order of GATE_TERMS in dense.py.
enum Gate : int { kSwiglu, kGeglu, kGegluTanh };

__device__ double activate(Gate kind, double x) {
  if (kind == kSwiglu) return x / (1 + exp(-x));
  if (kind == kGeglu) return x / 2 * erfc(-x / sqrt(2.0));
  return x / 2 * (1 + tanh(sqrt(2 / 3.141592653589793) * (x + 0.044715 * x * x * x)));
}

// `slack` gets how far each element may be off before it is rounded, if each of the product's may
// be off by `sum_error`.
extern "C" __global__ void apply_gate(const float* product, Elements d, float* slack, int width,
                                      Gate kind, float sum_error) {
  // No activation is steeper than this.
  constexpr double kSlope = 1.2;
  // This is relative to the gate and not to its activation: for a negative gate, a fast
  // exponential loses relative precision, and 1 + erf cancels.
  constexpr double kIntrinsicError = 0x1p-18;
  FOR_EACH_INDEX(i, d.count) {
    const float* at = product + i + i / width * width;
    const double gate = at[0], up = at[width], activated = activate(kind, gate);
    const double activated_error = kSlope * sum_error + kIntrinsicError * fabs(gate);
    d.set(i, activated * up);
    slack[i] = (fabs(up) + sum_error) * activated_error + fabs(activated) * sum_error;
  }
}

// Both fields start as all ones, so that one memset clears a tally: the host adds 1 to the count.
struct Tally {
  u64 count, first;

  __device__ void add(u64 found, u64 first_found) {
    if (found == 0) return;
    atomicAdd(&count, found);
    atomicMin(&first, first_found);
  }
};

// With no tolerance, D must be the reference rounded once to its type. The reference is in f32,
// or in D's own type if that is an integer. With `slack`, D must be the rounding of some value that
// close to the reference.
__device__ bool is_right(Elements d, u64 i, void* reference, float relative, float absolute,
                         const float* slack) {
  if (d.is_integer()) return d.bits(i) == Elements{reference, d.count, d.type}.bits(i);
  const float got = d.get(i), expected = static_cast<float*>(reference)[i];
  if (slack) {
    return got >= d.decode(d.encode(expected - slack[i])) &&
           got <= d.decode(d.encode(expected + slack[i]));
  }
  return got == d.decode(d.encode(expected)) ||
         fabsf(got - expected) <= relative * fabsf(expected) + absolute;
}

// tallies: wrong elements, then those of them that were never written.
extern "C" __global__ void compare(Elements d, void* reference, float relative, float absolute,
                                   const float* slack, Tally* tallies) {
  u64 wrong = 0, unwritten = 0, first = ~0ull;
  FOR_EACH_INDEX(i, d.count) {
    if (is_right(d, i, reference, relative, absolute, slack)) continue;
    ++wrong;
    unwritten += d.is_poison(i);
    first = min(first, i);
  }
  tallies[0].add(wrong, first);
  tallies[1].add(unwritten, first);
}

extern "C" __global__ void count_by_tile(Elements d, void* reference, float relative,
                                         float absolute, const float* slack, int rows, int columns,
                                         int tile_rows, int tile_columns, u32* wrong, Tally* nans) {
  const u64 tiles_across = (columns + tile_columns - 1) / tile_columns;
  u64 written_nans = 0;
  FOR_EACH_INDEX(i, d.count) {
    if (is_right(d, i, reference, relative, absolute, slack)) continue;
    atomicAdd(&wrong[i / columns % rows / tile_rows * tiles_across + i % columns / tile_columns],
              1);
    written_nans += !d.is_integer() && isnan(d.get(i)) && !d.is_poison(i);
  }
  nans->add(written_nans, 0);
}

extern "C" __global__ void find_strays(Elements guard, Tally* tally) {
  FOR_EACH_INDEX(i, guard.count) tally->add(!guard.is_poison(i), i);
}

// Odd weights make any change to one word change the sum.
extern "C" __global__ void checksum(const u64* words, u64 count, Tally* tally) {
  u64 sum = 0;
  FOR_EACH_INDEX(i, count) sum += words[i] * (2 * i + 1);
  for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(~0u, sum, distance);
  if (threadIdx.x % 32 == 0) tally->add(sum, 0);
}
