// Where the splits of a cluster send each other their sums. A CTA has only one tile, so the sums
// can take the place of the stages.

// Threads that have left count as having arrived.
DEVICE void cluster_sync_and_share() {
  asm volatile("barrier.cluster.arrive.release; barrier.cluster.wait.acquire;" ::: "memory");
}

DEVICE void store_in_cta(u32 to, u32 rank, const float* four) {
  asm volatile(
      "{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;\n"
      "st.shared::cluster.v4.f32 [remote], {%2, %3, %4, %5}; }" ::"r"(to),
      "r"(rank), "f"(four[0]), "f"(four[1]), "f"(four[2]), "f"(four[3])
      : "memory");
}

// One warp's. From each split it takes kShare quads of sums a lane.
template <int kShare>
struct Inbox {
  float4* quads;

  DEVICE explicit Inbox(int warp) {
    extern __shared__ __align__(1024) u8 shared[];
    quads = reinterpret_cast<float4*>(shared) + warp * kSplits * kShare * 32;
  }

  DEVICE float4* slot(u32 split, int i, int lane) const {
    return quads + (split * kShare + i) * 32 + lane;
  }

  DEVICE void add_up(float (&totals)[kShare][4], const Accumulators& sums, int lane) const {
    constexpr int kAtomQuads = kAtomN / 8;
    // No CTA reads its stages after this.
    cluster_sync();
#pragma unroll
    for (int quad = 0; quad < kAtomsM * kAtomQuads; ++quad) {
      store_in_cta(shared_address(slot(own_split(), quad / kSplits, lane)),
                   first_rank(quad % kSplits) + blockIdx.x % kClusterSize,
                   &sums[quad / kAtomQuads][quad % kAtomQuads * 4]);
    }
    cluster_sync_and_share();
#pragma unroll
    for (int split = 0; split < kSplits; ++split) {
#pragma unroll
      for (int i = 0; i < kShare; ++i) {
        const float4 four = *slot(split, i, lane);
        const float parts[] = {four.x, four.y, four.z, four.w};
#pragma unroll
        for (int j = 0; j < 4; ++j) totals[i][j] = split ? totals[i][j] + parts[j] : parts[j];
      }
    }
  }
};
