// The ring of stages between the producer and the consumers. A stage is a tile of A, then one of B,
// and has two mbarriers: TMA completes `full`, and the consumers arrive at `empty`.

#pragma once

#include "ptx.cuh"
#include "scheduler.cuh"

constexpr int kGroupWarps = 4 * Config::kWarpgroupsM * Config::kWarpgroupsN;
constexpr int kConsumerWarps = Config::kConsumerGroups * kGroupWarps;
constexpr int kSlabWidth = Config::kSwizzleBytes / Config::kElementBytes;

// A tile is lines that are contiguous in global memory. They are cut into slabs one swizzle atom
// wide, and a slab is its lines one after another: the layout that TMA writes and WGMMA reads.
template <int kRows, bool kAlongK>
struct OperandTile {
  static constexpr bool kIsKMajor = kAlongK;
  static constexpr int kLines = kIsKMajor ? kRows : Config::kTileK;
  static constexpr int kSlabs = (kIsKMajor ? Config::kTileK : kRows) / kSlabWidth;
  static constexpr int kSlabBytes = kLines * Config::kSwizzleBytes;
  static constexpr int kBytes = kSlabs * kSlabBytes;
  static_assert(kBytes == kRows * Config::kTileK * Config::kElementBytes,
                "a tile must be whole swizzle atoms");

  // In bytes, before the swizzle.
  static DEVICE u32 offset(u32 row, u32 k) {
    const u32 line = kIsKMajor ? row : k, element = kIsKMajor ? k : row;
    return element / kSlabWidth * kSlabBytes + line * Config::kSwizzleBytes +
           element % kSlabWidth * Config::kElementBytes;
  }
};

using TileA = OperandTile<Config::kTileM, Config::kAIsKMajor>;
using TileB = OperandTile<Config::kTileN, Config::kBIsKMajor>;

// A family whose A is packed defines the bytes that it takes in a stage.
#ifndef STAGE_A_BYTES
#define STAGE_A_BYTES TileA::kBytes
#endif

constexpr int kStageBytes = STAGE_A_BYTES + TileB::kBytes;
constexpr int kBarrierBytes = 8;

struct Pipeline {
  u32 base;
  u32 stage = 0;
  u32 phase = 0;

  DEVICE u32 a_tile() const { return base + stage * kStageBytes; }
  DEVICE u32 b_tile() const { return a_tile() + STAGE_A_BYTES; }

  DEVICE u32 barrier(u32 index) const {
    return base + Config::kStages * kStageBytes + index * kBarrierBytes;
  }
  DEVICE u32 full_barrier() const { return barrier(stage); }
  DEVICE u32 empty_barrier() const { return barrier(Config::kStages + stage); }
  DEVICE u32 order_barrier(int group) const { return barrier(2 * Config::kStages + group); }

  DEVICE void advance() {
    if (++stage == Config::kStages) {
      stage = 0;
      phase ^= 1;
    }
  }

  DEVICE void skip(u32 stages) {
    phase ^= (stage + stages) / Config::kStages % 2;
    stage = (stage + stages) % Config::kStages;
  }

  DEVICE void wait_until_full() const { mbarrier_wait(full_barrier(), phase); }

  // The opposite parity lets the first lap through at once.
  DEVICE void wait_until_empty() const { mbarrier_wait(empty_barrier(), phase ^ 1); }
};

// In ping-pong, two consumer groups take alternate tiles. This barrier keeps their main loops in
// order, so that one multiplies while the other stores.
struct OrderBarrier {
  u32 own, other, phase;

  DEVICE OrderBarrier(const Pipeline& pipeline, int group)
      : own(pipeline.order_barrier(group)),
        other(pipeline.order_barrier(1 - group)),
        phase(group == 0) {}

  DEVICE void wait() {
    if constexpr (Config::kConsumerGroups > 1) mbarrier_wait(own, phase);
    phase ^= 1;
  }

  DEVICE void arrive(int lane) const {
    if (Config::kConsumerGroups > 1 && lane == 0) mbarrier_arrive(other);
  }
};

// The CTAs that multicast into this one: those in its row or its column of the cluster.
constexpr int kPeers = Config::kClusterM + Config::kClusterN - 1;

// By one whole warp.
DEVICE void init_barriers(Pipeline pipeline, int lane, int scale_arrivals) {
  for (pipeline.stage = lane; pipeline.stage < Config::kStages; pipeline.stage += 32) {
    mbarrier_init(pipeline.full_barrier(), 1 + scale_arrivals);
    mbarrier_init(pipeline.empty_barrier(), kGroupWarps * kPeers);
  }
  if (Config::kConsumerGroups > 1 && lane < Config::kConsumerGroups) {
    mbarrier_init(pipeline.order_barrier(lane), kGroupWarps);
  }
  fence_mbarrier_init();
}

// Multicast writes into other CTAs, so each peer's producer hears from every warp.
DEVICE void release_stage(u32 empty_barrier, int lane) {
  if constexpr (kClusterSize == 1) {
    if (lane == 0) mbarrier_arrive(empty_barrier);
  } else {
    const TileCoord own = coord_in_cluster();
    const bool is_peer = kPeers == kClusterSize || lane % Config::kClusterM == own.m ||
                         lane / Config::kClusterM == own.n;
    if (lane < kClusterSize && is_peer) mbarrier_arrive_in_cta(empty_barrier, lane);
  }
}
