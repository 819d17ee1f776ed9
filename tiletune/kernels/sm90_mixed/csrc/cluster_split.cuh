// Splits K within a cluster, with no workspace and no second kernel. The parts of a tile are its
// consumer groups, in each of kClusterK CTAs. Each warp's rows have an owner, a warp of group 0 in
// one of those CTAs. The other parts send it their sums through distributed shared memory, and it
// adds them, always in the same order. A cluster's CTAs run together, so this wait always ends.

#pragma once

#include "packed_mainloop.cuh"

inline constexpr int kClusterK = Config::kClusterK;
inline constexpr int kParts = kClusterK * Config::kConsumerGroups;
static_assert(kClusterK == 1 || (kClusterSize == 1 && Config::kSplits == 1),
              "a cluster that splits K can neither multicast nor be split again");

DEVICE u32 rank_along_k() { return blockIdx.x % kClusterK; }

// The CTAs of a cluster walk the same tiles, each with its share of K.
struct ClusterScheduler : Scheduler {
  DEVICE ClusterScheduler(Extents extents, TileOrder order) : Scheduler(extents, order) {
    if constexpr (kClusterK > 1) {
      const u32 all = k_tiles, rank = rank_along_k();
      first_k_tile = all / kClusterK * rank + min(rank, all % kClusterK);
      k_tiles = all / kClusterK + (rank < all % kClusterK);
      index = blockIdx.x / kClusterK;
    }
    // With one tile of tokens there is no order, and the first load need not wait for divisions.
    if (clusters_n == 1) {
      origin = {0, int(index * Config::kClusterM + coord_in_cluster().m) * kResultRows, 0};
    } else {
      // This keeps the compiler from working them out ahead of the branch.
      asm volatile("" : "+r"(index));
      origin = locate<QuickDivision>();
    }
  }

  static DEVICE u32 stride() { return gridDim.x / (kClusterSize * kClusterK); }

  DEVICE bool has_another() const { return index + stride() < clusters_m * clusters_n; }

  DEVICE void advance() {
    index += stride();
    if (has_tile()) origin = locate<IntegerDivision>();
  }
};

DEVICE u32 in_cta(u32 address, u32 rank) {
  if constexpr (kClusterK > 1)
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

struct SumExchange {
  static constexpr int kQuads = Config::kAtomN / 8 * kAtomsM, kQuadBytes = 32 * sizeof(Quad);
  static constexpr int kWarpBytes = kQuads * kQuadBytes, kOwnerBytes = (kParts - 1) * kWarpBytes;
  static constexpr int kOwners = (kGroupWarps + kClusterK - 1) / kClusterK;
  static constexpr int kBytes = (kOwners * kOwnerBytes + 1023) / 1024 * 1024;
  // After those of the pipeline, each warp of a group has two mbarriers. The owner's `arrived`
  // completes when all parts are there, and every CTA's `taken` when the owner has read them.
  static constexpr int kFirstBarrier = 2 * Config::kStages;
  static constexpr int kBarriers = kParts > 1 ? 2 * kGroupWarps : 0;

  u32 inbox, arrived, taken, owner, part;
  u32 phase = 0;

  static DEVICE u32 arrivals_at(int barrier) {
    return kClusterK == 1 && (barrier - kFirstBarrier) % 2 == 0 ? kParts - 1 : 1;
  }

  DEVICE SumExchange(const Pipeline& pipeline, u32 buffer, u32 warp, int lane)
      : inbox(buffer + warp % kGroupWarps / kClusterK * kOwnerBytes + lane * sizeof(Quad)),
        arrived(pipeline.barrier(kFirstBarrier + 2 * (warp % kGroupWarps))),
        taken(arrived + kBarrierBytes),
        owner(warp % kGroupWarps % kClusterK),
        part((rank_along_k() + kClusterK - owner) % kClusterK + warp / kGroupWarps * kClusterK) {}

  // Returns whether this warp now has the whole sums.
  DEVICE bool sum(Accumulators& accumulators, bool has_another, int lane) {
    if constexpr (kParts == 1) return true;
    if (part == 0) {
      receive(accumulators, has_another, lane);
    } else {
      send(accumulators, lane);
    }
    phase ^= 1;
    return part == 0;
  }

  static DEVICE float* quad_of(Accumulators& accumulators, int quad) {
    return &accumulators[quad / (Config::kAtomN / 8)][quad % (Config::kAtomN / 8) * 4];
  }

  // Unlike mbarrier_wait, it also acquires what other CTAs did before they arrived.
  static DEVICE void wait(u32 barrier, u32 parity) {
    if constexpr (kClusterK == 1) return mbarrier_wait(barrier, parity);
    asm volatile(
        "{ .reg .pred done; retry:\n"
        "mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra retry; }" ::"r"(barrier),
        "r"(parity)
        : "memory");
  }

  DEVICE void send(Accumulators& accumulators, int lane) const {
    mbarrier_wait(taken, phase ^ 1);
    const u32 to = in_cta(inbox + (part - 1) * kWarpBytes, owner), barrier = in_cta(arrived, owner);
#pragma unroll
    for (int quad = 0; quad < kQuads; ++quad) {
      const float* sums = quad_of(accumulators, quad);
      if constexpr (kClusterK > 1) {
        asm volatile(
            "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32"
            " [%0], {%1, %2, %3, %4}, [%5];" ::"r"(to + quad * kQuadBytes),
            "f"(sums[0]), "f"(sums[1]), "f"(sums[2]), "f"(sums[3]), "r"(barrier)
            : "memory");
      } else {
        *static_cast<float4*>(__cvta_shared_to_generic(to + quad * kQuadBytes)) = {
            sums[0], sums[1], sums[2], sums[3]};
      }
    }
    if constexpr (kClusterK == 1) {
      __syncwarp();
      if (lane == 0) mbarrier_arrive(barrier);
    }
  }

  DEVICE void receive(Accumulators& accumulators, bool has_another, int lane) const {
    if (kClusterK > 1 && lane == 0) mbarrier_arrive_expect_tx(arrived, kOwnerBytes);
    wait(arrived, phase);
#pragma unroll
    for (int i = 0; i < (kParts - 1) * kQuads; ++i) {
      const float4 sent = *static_cast<float4*>(__cvta_shared_to_generic(inbox + i * kQuadBytes));
      float* sums = quad_of(accumulators, i % kQuads);
      sums[0] += sent.x, sums[1] += sent.y, sums[2] += sent.z, sums[3] += sent.w;
    }
    // After their last tile, the other CTAs may be gone.
    if (!has_another) return;
    __syncwarp();
    if (kClusterK == 1 && lane == 0) mbarrier_arrive(taken);
    if (kClusterK > 1 && lane < kClusterK) mbarrier_arrive_in_cta(taken, lane);
  }
};
