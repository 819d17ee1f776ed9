// Adds up the splits of a tile, always in the same order, and writes D.
//
// Each warp leaves its sums in the workspace, then adds up and stores one share of what the same
// warp of every split left there. The splits of a tile run at once, because the grid is persistent
// and a whole number of them.
//
// There are no flags, and so no fences. The lowest bit of each sum is a tag that flips whenever its
// buffer is used again, and a reader reads until all its sums have the new tag. Two buffers take
// turns: whoever has seen every split's next sums knows that they have all read the previous ones.

constexpr int kQuads = kAtomsM * kAtomN / 8;
constexpr int kShareQuads = (kQuads + kSplits - 1) / kSplits;
constexpr int kHeaderBytes = 128;
constexpr int kBufferBytes = kQuads * 32 * sizeof(uint4);
constexpr int kWarpWorkspaceBytes = kHeaderBytes + 2 * kBufferBytes;
constexpr u64 kSplitStride = u64(kClusterSize) * kConsumerWarps * kWarpWorkspaceBytes;

using ShareSums = float[kShareQuads][4];

struct SplitEpilogue {
  u8* own;
  // Tiles so far, over all launches. It is kept in the header, so no launch has to clear anything.
  u32 round;

  DEVICE SplitEpilogue(u8* workspace, int warp)
      : own(workspace + (u64(blockIdx.x) * kConsumerWarps + warp) * kWarpWorkspaceBytes),
        round(__ldcg(reinterpret_cast<u32*>(own))) {}

  DEVICE void store(const Output& output, Place origin, const Accumulators& sums, int lane) {
    publish(sums, lane);
    ShareSums totals;
    while (!__all_sync(0xffffffff, try_to_add_share(totals, lane))) {
    }
    ++round;
    if (output.n % 2 == 0) {
      store_share<true>(output, origin, totals, lane);
    } else {
      store_share<false>(output, origin, totals, lane);
    }
  }

  DEVICE void drain(int lane) const {
    __syncwarp();
    if (lane == 0) *reinterpret_cast<u32*>(own) = round;
  }

  // A new workspace is all zeros, so the first tag is 1.
  DEVICE u32 tag() const { return ~round >> 1 & 1; }

  DEVICE uint4* buffer(int split, int lane) const {
    u8* theirs = own - own_split() * kSplitStride + split * kSplitStride;
    return reinterpret_cast<uint4*>(theirs + kHeaderBytes + round % 2 * kBufferBytes) + lane;
  }

  DEVICE void publish(const Accumulators& sums, int lane) const {
#pragma unroll
    for (int quad = 0; quad < kQuads; ++quad) {
      const float* four = &sums[quad / (kAtomN / 8)][quad % (kAtomN / 8) * 4];
      const auto tagged = [&](int i) { return __float_as_uint(four[i]) & ~1u | tag(); };
      store_for_other_sms(buffer(own_split(), lane) + 32 * quad,
                          uint4{tagged(0), tagged(1), tagged(2), tagged(3)});
    }
  }

  // A split with no share of its own still reads one, to keep in step with the others.
  DEVICE bool try_to_add_share(ShareSums& totals, int lane) const {
    u32 stale = 0;
#pragma unroll
    for (int split = 0; split < kSplits; ++split) {
#pragma unroll
      for (int i = 0; i < kShareQuads; ++i) {
        const u32 quad = (own_split() + i * kSplits) % kQuads;
        const uint4 four = load_from_other_sms(buffer(split, lane) + 32 * quad);
        const u32 words[] = {four.x, four.y, four.z, four.w};
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          stale |= words[j] ^ tag();
          totals[i][j] = (split ? totals[i][j] : 0) + __uint_as_float(words[j] & ~1u);
        }
      }
    }
    return stale % 2 == 0;
  }

  template <bool kEvenN>
  static DEVICE void store_share(const Output& output, Place origin, const ShareSums& totals,
                                 int lane) {
#pragma unroll
    for (int i = 0; i < kShareQuads; ++i) {
      const u32 quad = own_split() + i * kSplits;
      if (quad >= kQuads) break;
      const int row = quad / (kAtomN / 8) * kAtomStrideM, column = quad % (kAtomN / 8) * 8;
      const Place at{origin.batch, origin.m + row, origin.n};
      output.store<kEvenN>(line_of_lane(output, at, 0, lane), column, totals[i][0], totals[i][1]);
      output.store<kEvenN>(line_of_lane(output, at, 1, lane), column, totals[i][2], totals[i][3]);
    }
  }
};
