// The ring of stages between the producer and the consumers. A stage is a tile of A, then one of B.

constexpr int kTeamWarps = 4 * kWarpgroupsM * kWarpgroupsN;
constexpr int kConsumerWarps = kTeams * kTeamWarps;
constexpr int kSlabWidth = kSwizzleBytes / kElementBytes;

// A tile is lines that are contiguous in global memory. They are cut into slabs one swizzle atom
// wide, and a slab is its lines one after another: the layout that TMA writes and WGMMA reads.
template <int kRows, bool kAlongK>
struct OperandTile {
  static constexpr bool kIsKMajor = kAlongK;
  static constexpr int kLines = kIsKMajor ? kRows : kTileK;
  static constexpr int kSlabs = (kIsKMajor ? kTileK : kRows) / kSlabWidth;
  static constexpr int kSlabBytes = kLines * kSwizzleBytes;
  static constexpr int kBytes = kSlabs * kSlabBytes;

  // In bytes, before the swizzle.
  static DEVICE u32 offset(u32 row, u32 k) {
    const u32 line = kIsKMajor ? row : k, element = kIsKMajor ? k : row;
    return element / kSlabWidth * kSlabBytes + line * kSwizzleBytes +
           element % kSlabWidth * kElementBytes;
  }
};

using TileA = OperandTile<kTileM, kAIsKMajor>;
using TileB = OperandTile<kTileN, kBIsKMajor>;

constexpr int kStageBytes = TileA::kBytes + TileB::kBytes;
constexpr int kBarrierBytes = 8;

struct Pipeline {
  u32 base;
  u32 stage = 0;
  u32 phase = 0;

  DEVICE u32 a_tile() const { return base + stage * kStageBytes; }
  DEVICE u32 b_tile() const { return a_tile() + TileA::kBytes; }

  DEVICE u32 barrier(u32 index) const {
    return base + kStages * kStageBytes + index * kBarrierBytes;
  }
  DEVICE u32 full_barrier() const { return barrier(stage); }
  DEVICE u32 empty_barrier() const { return barrier(kStages + stage); }
  DEVICE u32 turn_barrier(int team) const { return barrier(2 * kStages + team); }

  DEVICE void advance() {
    if (++stage == kStages) {
      stage = 0;
      phase ^= 1;
    }
  }

  DEVICE void skip(u32 stages) {
    phase ^= (stage + stages) / kStages % 2;
    stage = (stage + stages) % kStages;
  }

  DEVICE void wait_until_full() const { barrier_wait(full_barrier(), phase); }

  // The opposite parity lets the first lap through at once.
  DEVICE void wait_until_empty() const { barrier_wait(empty_barrier(), phase ^ 1); }
};

// In ping-pong, two teams take alternate tiles: one multiplies while the other stores.
struct Turn {
  u32 own, other, phase;

  DEVICE Turn(const Pipeline& pipeline, int team)
      : own(pipeline.turn_barrier(team)),
        other(pipeline.turn_barrier(1 - team)),
        phase(team == 0) {}

  DEVICE void wait() {
    if constexpr (kTeams > 1) barrier_wait(own, phase);
    phase ^= 1;
  }

  DEVICE void hand_over(int lane) const {
    if (kTeams > 1 && lane == 0) barrier_arrive(other);
  }
};

DEVICE void init_barriers(Pipeline pipeline) {
  for (int i = 0; i < kStages; ++i, pipeline.advance()) {
#if BLOCK_SCALES
    // The thread that loads the tiles, and the warp that loads the scales.
    barrier_init(pipeline.full_barrier(), 1 + 32);
#else
    barrier_init(pipeline.full_barrier(), 1);
#endif
    barrier_init(pipeline.empty_barrier(), kTeamWarps * kClusterSize);
  }
  if constexpr (kTeams > 1) {
    for (int team = 0; team < kTeams; ++team) barrier_init(pipeline.turn_barrier(team), kTeamWarps);
  }
  fence_barrier_init();
}

// Multicast writes into other CTAs, so every producer of the cluster hears from every warp.
DEVICE void release_stage(u32 empty_barrier, int lane) {
  if constexpr (kClusterSize == 1) {
    if (lane == 0) barrier_arrive(empty_barrier);
  } else {
    if (lane < kClusterSize) barrier_arrive_in_cta(empty_barrier, lane);
  }
}
