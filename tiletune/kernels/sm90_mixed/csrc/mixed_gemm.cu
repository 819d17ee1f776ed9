// D = A * dequantize(B)^T on Hopper, with 4-bit weights. It is the sm90 kernel with swap_ab: the
// tokens lie along WGMMA's N, and the weights are its A operand, unpacked in registers.
//
//                   PDL wait
//   weights    L2 prefetch | bulk copy 0 | bulk copy 1 | bulk copy 2 | ...
//   tokens                 | TMA 0       | TMA 1       | TMA 2       | ...
//   consumer group 0       |      | unpack, WGMMA 0 | unpack, WGMMA 2 | ... | add sums | store
//   consumer group 1       |             | unpack, WGMMA 1 | ...            | send ^
//
// With few tokens, a stage is small and one thread could not issue all its copies in time, so the
// weights and the tokens have a warp each. One warpgroup could not hide the unpacking's latency
// either, so consumer groups take alternate stages: see cluster_split.cuh.
//
// The files that are not in this folder are those of ../../sm90/csrc and ../../csrc.

#include "cluster_split.cuh"
#include "packed_loads.cuh"
#include "producer.cuh"
#include "split_k.cuh"
#include "transposed_epilogue.cuh"

// setmaxnreg acts on whole warpgroups.
inline constexpr int kThreads = 32 * kConsumerWarps + (Config::kMoveRegisters ? 128 : 64);
static_assert(kThreads <= 1024, "a CTA has at most 1,024 threads");
static_assert(Config::kTileM % kAtomStrideM == 0, "each warpgroup needs as many whole atoms");
static_assert(!Config::kStagesOutput || kParts * Config::kSplits == 1,
              "a warpgroup stages its rows together, so it needs all their sums");
inline constexpr int kBufferBytes = Config::kStagesOutput ? kStagingBytes : SumExchange::kBytes;
inline constexpr int kBarriers = SumExchange::kFirstBarrier + SumExchange::kBarriers;
static_assert(kBufferBytes + Config::kStages * kStageBytes + kBarriers * kBarrierBytes <=
                  Config::kSharedBytes,
              "the launch must ask for all the shared memory");

// A warp initialises mbarriers one by one, whatever its lanes do, and small stages make many. So
// the consumer warps share them out. `full` hears from both loading warps.
DEVICE void init_share_of_barriers(const Pipeline& pipeline, int warp) {
#pragma unroll
  for (int first = 0; first < kBarriers; first += kConsumerWarps) {
    const int i = first + warp;
    const u32 of_stage = i < Config::kStages ? 2 : kGroupWarps * kPeers;
    const u32 arrivals = i < SumExchange::kFirstBarrier ? of_stage : SumExchange::arrivals_at(i);
    if (i < kBarriers) mbarrier_init(pipeline.barrier(i), arrivals);
  }
  fence_mbarrier_init();
}

DEVICE void load_weights(Pipeline pipeline, ClusterScheduler scheduler,
                         const PackedWeights& weights) {
  for (; scheduler.has_tile(); scheduler.advance()) {
#pragma unroll 1
    for (int step = 0; step < scheduler.k_tiles; ++step, pipeline.advance()) {
      const u32 full = pipeline.full_barrier();
      pipeline.wait_until_empty();
      mbarrier_arrive_expect_tx(full, PackedWeights::kLoadedBytes);
      weights.load(pipeline.a_tile(), scheduler.origin.m, scheduler.first_k_tile + step, full);
    }
  }
}

DEVICE void load_tokens(Pipeline pipeline, ClusterScheduler scheduler, const TensorMap& map) {
  const Extents& extents = scheduler.extents;
  const SliceOfB tokens = slice_of_b({map, map, false}, extents);
  // A box that shrinks to M leaves stale rows in the tile. Their columns are never stored.
  const int lines = Config::kShrinksTokens ? min(extents.columns, Config::kTileN)
                                           : lines_of_b_slice(extents) * Config::kClusterM;
  for (; scheduler.has_tile(); scheduler.advance()) {
#pragma unroll 1
    for (int step = 0; step < scheduler.k_tiles; ++step, pipeline.advance()) {
      const u32 full = pipeline.full_barrier();
      pipeline.wait_until_empty();
      mbarrier_arrive_expect_tx(full, lines * TileB::kSlabs * Config::kSwizzleBytes);
      const int k = (scheduler.first_k_tile + step) * Config::kTileK;
      tokens.load(pipeline.b_tile(), 0, scheduler.origin.n, k, full);
    }
  }
  // The CTA must outlive the last arrival of its neighbours at its barriers.
  for (int i = 0; kClusterSize > 1 && i < Config::kStages; ++i, pipeline.advance()) {
    pipeline.wait_until_empty();
  }
}

// Each width that a launch may choose has its own loop.
template <int kWidth = Config::kAtomN, class... Arguments>
DEVICE void multiply_packed_at_width(int width, Arguments&... arguments) {
  if constexpr (kWidth > Config::kLeastAtomN) {
    if (width < kWidth) return multiply_packed_at_width<kWidth - 8>(width, arguments...);
  }
  multiply_packed_tile(Int<kWidth>{}, arguments...);
}

template <class SomeEpilogue>
DEVICE void consume(Pipeline pipeline, ClusterScheduler scheduler, SomeEpilogue epilogue,
                    const Output& output, u32 buffer, int warp) {
  const int lane = threadIdx.x % 32, first_atom = warp % kGroupWarps / 4;
  SumExchange exchange(pipeline, buffer, warp, lane);
  int step = pipeline.stage = Config::kConsumerGroups > 1 ? warp / kGroupWarps : 0;
  for (; scheduler.has_tile(); scheduler.advance()) {
    const TileOrigin tile = scheduler.origin;
    const TileOrigin origin{0, tile.m + warp % kGroupWarps * kWarpRows, tile.n};
    const EpiloguePrefetch terms(scheduler.extents, output.bias, nullptr, nullptr, origin, lane);
    Accumulators accumulators;
    multiply_packed_at_width(scheduler.extents.fitted_width, accumulators, pipeline, step,
                             first_atom, scheduler.first_k_tile, scheduler.k_tiles, lane);
    if (exchange.sum(accumulators, scheduler.has_another(), lane)) {
      const Results results{accumulators, terms, kUnpackedScale, scheduler.split == 0, lane};
      epilogue.store(output, origin, results, lane);
    }
  }
  epilogue.drain();
}

// In this order, all that the first load needs lies on one line of the constant cache.
extern "C" __global__ void __launch_bounds__(kThreads, 1) CLUSTER_DIMS
    gemm(OUTPUT_PARAMETERS, int fitted_width, int order_by_rows, u32 cta_group, int prefetch_tiles,
         int evict_first, const u8* packed, float2* workspace,
         const __grid_constant__ TensorMap tokens, const __grid_constant__ TensorMap d_map) {
  extern __shared__ __align__(1024) u8 shared[];
  const u32 buffer = shared_address(shared);
  const Pipeline pipeline{buffer + kBufferBytes};
  const int width = Config::kLeastAtomN < Config::kAtomN ? fitted_width : Config::kAtomN;
  const PackedWeights weights(packed, n, k, evict_first != 0);

  const int warp = __shfl_sync(0xffffffff, threadIdx.x / 32, 0);
  if (warp == kConsumerWarps + 1 && elect_one()) {
    tma_prefetch_map(tokens);
    if (Config::kStagesOutput && tma_can_store(n)) tma_prefetch_map(d_map);
  }
  if (warp < kConsumerWarps && elect_one()) init_share_of_barriers(pipeline, warp);
  if constexpr (kClusterSize * kClusterK > 1) cluster_arrive();
  const ClusterScheduler scheduler({m, n, k, 1, width}, {order_by_rows != 0, cta_group});
  // This is safe before the previous kernel ends: whatever it still writes also goes through L2.
  if (warp == kConsumerWarps && scheduler.origin.n == 0 && elect_one()) {
    weights.prefetch(scheduler.origin.m, scheduler.first_k_tile,
                     min(prefetch_tiles, scheduler.k_tiles));
  }
  if constexpr (kClusterSize > 1) {
    cluster_wait();
  } else {
    __syncthreads();
  }

  if (warp >= kConsumerWarps) {
    if constexpr (Config::kMoveRegisters) setmaxnreg_dec<Config::kProducerRegisters>();
    griddepcontrol_wait();
    griddepcontrol_launch_dependents();
    if (warp == kConsumerWarps && elect_one()) load_weights(pipeline, scheduler, weights);
    if (warp == kConsumerWarps + 1 && elect_one()) load_tokens(pipeline, scheduler, tokens);
    __syncwarp();
    if constexpr (kClusterK > 1) cluster_wait();
  } else {
    if constexpr (Config::kMoveRegisters) setmaxnreg_inc<Config::kConsumerRegisters>();
    // Only the consumers reach into other CTAs of a split, so the loads need not wait for those.
    if constexpr (kClusterK > 1) cluster_wait();
    griddepcontrol_wait();
    if constexpr (Config::kStagesOutput) {
      const TransposedEpilogue epilogue(d_map, buffer, warp, width);
      consume(pipeline, scheduler, epilogue, OUTPUT_OF_PARAMETERS, buffer, warp);
    } else {
      const SplitEpilogue epilogue{{workspace, m, n, 1}, scheduler.split, width};
      consume(pipeline, scheduler, epilogue, OUTPUT_OF_PARAMETERS, buffer, warp);
    }
  }
}

#ifdef SPLIT_K
extern "C" __global__ void __launch_bounds__(kReduceThreads)
    reduce(float2* workspace, int splits, OUTPUT_PARAMETERS) {
  const PartialSums partial_sums(workspace, m, n, batches);
  const u32 index = blockIdx.x * kReduceThreads + threadIdx.x;
  griddepcontrol_launch_dependents();
  griddepcontrol_wait();
  if (index < partial_sums.pairs_per_split) {
    reduce_pair(partial_sums, splits, index, OUTPUT_OF_PARAMETERS);
  }
}
#endif
