// Packed 4-bit weights as a row-major [N, K] of bf16 or f16, on any GPU. It follows gate.cu, and
// shares no code with the kernel that unpacks in registers. packed_layout.py has the layout.

struct Packed {
  const unsigned char* blocks;
  u16* out;
  u32 n, k;
  // At most a block's 128.
  u32 group_size;
  u32 block_bytes;
  u32 is_mxfp4, has_zero_points;
};

// `half` has a code for each of WGMMA's four registers.
__device__ float code_value(const Packed& packed, u32 half, int place, int zero_point) {
  if (!packed.is_mxfp4) return int(half >> 4 * place & 15) - zero_point;
  const u32 magnitude = half >> (0x9036 >> 4 * place & 15) & 7;
  const bool is_negative = half >> (0xdecf >> 4 * place & 15) & 1;
  // Twice 0, 0.5, 1, 1.5, 2, 3, 4 and 6.
  return (0xc8643210 >> 4 * magnitude & 15) * (is_negative ? -0.5f : 0.5f);
}

// A CTA of 256 threads takes a block, and a thread one WGMMA's 16 of K in two rows. The grid's
// y counts experts.
template <class Type>
__device__ void dequantize(const Packed& packed) {
  constexpr u32 kHalfBytes = 2048;
  const u32 blocks = (packed.k + 127) / 128, groups = 128 / packed.group_size;
  const u32 pair = threadIdx.x / 8, step = threadIdx.x % 8;
  const u32 first_k = blockIdx.x % blocks * 128 + step * 16;
  const unsigned char* block =
      packed.blocks + (u64(blockIdx.y) * gridDim.x + blockIdx.x) * packed.block_bytes;
  const unsigned char* middle = block + kHalfBytes;
  const u32* words =
      reinterpret_cast<const u32*>(block + step / 4 * (packed.block_bytes - kHalfBytes));
  const u32 in_groups = step * 16 / packed.group_size * 32 + pair;
  const u32 zero_points = packed.has_zero_points ? middle[groups * 128 + in_groups] : 0x88;
  for (int lower = 0; lower < 2; ++lower) {
    const u32 row = blockIdx.x / blocks * 64 + pair / 8 * 16 + lower * 8 + pair % 8;
    const float scale =
        packed.is_mxfp4 ? ldexpf(1, middle[2 * in_groups + lower] - 127)
                        : Type::widen(reinterpret_cast<const u16*>(middle)[2 * in_groups + lower]);
    for (int eight = 0; eight < 2; ++eight) {
      alignas(16) u16 values[8];
      for (int i = 0; i < 8; ++i) {
        const u32 half = words[(pair * 4 + i / 2) * 4 + step % 4] >> i % 2 * 16;
        const int zero_point = zero_points >> 4 * lower & 15;
        values[i] = Type::round(code_value(packed, half, 2 * eight + lower, zero_point) * scale);
      }
      const u32 k = first_k + 8 * eight;
      if (row >= packed.n || k >= packed.k) continue;
      u16* to = packed.out + (u64(blockIdx.y) * packed.n + row) * packed.k + k;
      if (packed.k % 8 == 0) {
        *reinterpret_cast<uint4*>(to) = *reinterpret_cast<const uint4*>(values);
      } else {
        for (int i = 0; i < 8; ++i) {
          if (k + i < packed.k) to[i] = values[i];
        }
      }
    }
  }
}

extern "C" __global__ void dequantize_bf16(Packed packed) { dequantize<Bf16>(packed); }

extern "C" __global__ void dequantize_f16(Packed packed) { dequantize<F16>(packed); }
