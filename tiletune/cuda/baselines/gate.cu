// The unfused gate: out[M, width] = act(gate) * up, from a product [M, 2 * width] whose rows hold
// the gate columns and then the up columns.

using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

struct Bf16 {
  static __device__ float widen(u16 bits) { return __uint_as_float(u32(bits) << 16); }

  static __device__ u16 round(float value) {
    u16 bits;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
  }
};

struct F16 {
  static __device__ float widen(u16 bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }

  static __device__ u16 round(float value) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
  }
};

__device__ float times_sigmoid(float x, float of) { return __fdividef(x, 1 + __expf(-of)); }

__device__ float swiglu(float x) { return times_sigmoid(x, x); }

__device__ float geglu(float x) { return 0.5f * x * (1 + erff(0.70710678f * x)); }

// (1 + tanh(u)) / 2 is sigmoid(2u).
__device__ float geglu_tanh(float x) {
  return times_sigmoid(x, 1.59576912f * x * (1 + 0.044715f * x * x));
}

template <int kCount>
struct alignas(2 * kCount) Vector {
  u16 elements[kCount];
};

// A thread writes kCount elements of one row.
template <typename Type, float kActivation(float), int kCount>
__device__ void gate(const u16* product, u16* out, u64 rows, u32 width) {
  const u64 index = u64(blockIdx.x) * blockDim.x + threadIdx.x;
  const u32 row_vectors = width / kCount;
  const u64 row = index / row_vectors;
  if (row >= rows) return;
  const auto* from = reinterpret_cast<const Vector<kCount>*>(product) + index + row * row_vectors;
  const Vector<kCount> gates = from[0], ups = from[row_vectors];
  Vector<kCount> gated;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const float activated = kActivation(Type::widen(gates.elements[i]));
    gated.elements[i] = Type::round(activated * Type::widen(ups.elements[i]));
  }
  reinterpret_cast<Vector<kCount>*>(out)[index] = gated;
}

// The host chooses `is_vectorised` where the rows and both addresses are multiples of 16 bytes.
#define GATE_KERNEL(activation, dtype, Type)                                              \
  extern "C" __global__ void activation##_##dtype(const u16* product, u16* out, u64 rows, \
                                                  u32 width, u32 is_vectorised) {         \
    if (is_vectorised) return gate<Type, activation, 8>(product, out, rows, width);       \
    gate<Type, activation, 1>(product, out, rows, width);                                 \
  }

GATE_KERNEL(swiglu, bf16, Bf16)
GATE_KERNEL(swiglu, f16, F16)
GATE_KERNEL(geglu, bf16, Bf16)
GATE_KERNEL(geglu, f16, F16)
GATE_KERNEL(geglu_tanh, bf16, Bf16)
GATE_KERNEL(geglu_tanh, f16, F16)
