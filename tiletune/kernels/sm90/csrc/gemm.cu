// D = A * B^T on Hopper: a persistent, warp-specialised kernel. One thread of the last warpgroup
// loads, and the other warpgroups multiply and store.
//
//                 PDL wait
//   producer   L2 prefetch | TMA 0 | TMA 1 | TMA 2 | TMA 3 | TMA 0 | ... on into the next tile
//                          |       | full[0]       ^
//                          |       v               | empty[0]
//   consumer group 0       |       |    WGMMA 0    | WGMMA 1 | ... | stmatrix, TMA store | WGMMA
//                          |                                       | order barrier       ^
//                          |                                       v                     |
//   consumer group 1       |       (ping-pong only)                | WGMMA, next tile    | stmatrix
//
// Each stage of shared memory has two mbarriers: TMA completes `full`, and the consumers `empty`.
// With split-K the consumers store partial sums instead, and `reduce` follows: see split_k.cuh.
//
// To compile it with the default config:
//   nvcc -std=c++17 -arch=sm_90a -I. -I../../csrc -cubin gemm.cu

#include "producer.cuh"
#include "promotion.cuh"
#include "split_k.cuh"
#include "transposed_epilogue.cuh"

constexpr int kThreads = 32 * kConsumerWarps + 128;
static_assert(kThreads <= 1024, "a CTA has at most 1,024 threads");
static_assert(!Config::kSwapped || (Config::kWarpgroupsN == 1 && Config::kTileM % kAtomM == 0 &&
                                    Config::kBIsKMajor && kOutBytes == 2 && !Config::kHasBeta &&
                                    !Config::kBlockScales),
              "swap_ab cannot do this config or problem");

// WGMMA's N is part of the instruction, so each width that a launch may choose has its own loop.
template <int kWidth = Config::kAtomN, class... Arguments>
DEVICE void multiply_at_width(int width, Arguments&... arguments) {
  if constexpr (kWidth > Config::kLeastAtomN) {
    if (width < kWidth) return multiply_at_width<kWidth - 8>(width, arguments...);
  }
  if constexpr (Config::kPromotes) {
    multiply_tile_promoting(Int<kWidth>{}, arguments...);
  } else {
    multiply_tile(Int<kWidth>{}, arguments...);
  }
}

DEVICE auto make_epilogue(const TensorMap& d_map, u32 staging, PartialSums partial_sums,
                          const Scheduler& scheduler, int warp) {
  const int width = scheduler.extents.tile_width();
  if constexpr (Config::kSplits > 1) {
    return SplitEpilogue{partial_sums, scheduler.split, width};
  } else if constexpr (Config::kSwapped) {
    return TransposedEpilogue(d_map, staging, warp, width);
  } else {
    return Epilogue(d_map, staging, warp);
  }
}

template <class SomeEpilogue>
DEVICE void consume(Pipeline pipeline, Scheduler scheduler, SomeEpilogue epilogue,
                    const Output& output, int warp, const float* a_scale, const float* b_scale) {
  const Extents& extents = scheduler.extents;
  const int lane = threadIdx.x % 32;
  const int group = Config::kConsumerGroups > 1 ? warp / kGroupWarps : 0;
  const int warpgroup = warp % kGroupWarps / 4;
  const TileCoord offset{warpgroup % Config::kWarpgroupsM * kAtomM,
                         warpgroup / Config::kWarpgroupsM * Config::kAtomN};
  const int first_row = offset.m + warp % 4 * kWarpRows;

  OrderBarrier order(pipeline, group);
  if (group == 1) {
    scheduler.advance();
    pipeline.skip(scheduler.k_tiles);
  }
  for (; scheduler.has_tile(); scheduler.advance(Config::kConsumerGroups)) {
    const TileOrigin tile = scheduler.origin;
    const TileOrigin origin{tile.batch, tile.m + first_row, tile.n + offset.n};
    Accumulators accumulators;
    if constexpr (Config::kPromotes) clear(accumulators);
    order.wait();
    prefetch_c(output, origin, lane);
    const EpiloguePrefetch terms(extents, output.bias, a_scale, b_scale, origin, lane);
    multiply_at_width(extents.fitted_width, accumulators, pipeline, order, offset,
                      scheduler.k_tiles, lane);
    // With swap_ab a warpgroup stores together, so none of its warps may skip.
    if (Config::kSwapped || (first_row < Config::kTileM && origin.m < extents.rows)) {
      // Only the first split adds the bias. What is left for the epilogue to add is C.
      const Results results{accumulators, terms, output.scale, scheduler.split == 0, lane};
      Output remaining = output;
      remaining.scale = 1;
      epilogue.store(remaining, origin, results, lane);
    }
    if (Config::kConsumerGroups > 1) pipeline.skip(scheduler.k_tiles);
  }
  epilogue.drain();
}

// The integers come last and together: the first load waits for each line of the constant cache.
extern "C" __global__ void __launch_bounds__(kThreads, 1) CLUSTER_DIMS
    gemm(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b,
         const __grid_constant__ TensorMap d_map, float2* workspace, OUTPUT_PARAMETERS,
         int fitted_width, int order_by_rows, u32 cta_group, int prefetch_tiles) {
  // Swizzle patterns repeat every 1,024 bytes of the address.
  extern __shared__ __align__(1024) u8 shared[];
  const u32 staging = shared_address(shared);
  const Pipeline pipeline{staging + (Config::kSplits > 1 ? 0 : kStagingBytes)};
  // From here on, n counts the columns of D.
  if constexpr (kGated) n /= 2;
  const Extents extents(m, n, k, batches, fitted_width);
  const Inputs inputs{a, b, Config::kEvictFirst};
  const GlobalScales scales{a_scale, b_scale, extents};

  // The first load waits for the tensor maps, the mbarriers and the first tile's origin, so three
  // warps work on those at once. The shuffle shows the compiler that a warp takes one branch.
  const int warp = __shfl_sync(0xffffffff, threadIdx.x / 32, 0);
  if (warp == 1 && elect_one()) {
    tma_prefetch_map(a);
    tma_prefetch_map(b);
    if (Config::kSplits == 1 && tma_can_store(n)) tma_prefetch_map(d_map);
  }
  if (warp == 2) init_barriers(pipeline, threadIdx.x % 32, scales.need_a_warp() ? 32 : 0);
  if constexpr (kClusterSize > 1) cluster_arrive();
  const Scheduler scheduler(extents, {order_by_rows != 0, cta_group});
  if (prefetch_tiles > 0 && warp == kConsumerWarps && elect_one()) {
    prefetch_first_tiles(scheduler, inputs, prefetch_tiles);
  }
  if constexpr (kClusterSize > 1) {
    cluster_wait();
  } else {
    __syncthreads();
  }

  if (warp >= kConsumerWarps) {
    if constexpr (Config::kMoveRegisters) setmaxnreg_dec<Config::kProducerRegisters>();
    if (warp == kConsumerWarps && elect_one()) {
      if (scales.suit_producer()) {
        produce<Config::kBlockScales>(pipeline, scheduler, inputs, scales);
      } else {
        produce<false>(pipeline, scheduler, inputs, scales);
      }
    }
    if (scales.need_a_warp() && warp == kConsumerWarps + 1) {
      load_scales_by_warp(pipeline, scheduler, scales);
    }
  } else {
    if constexpr (Config::kMoveRegisters) setmaxnreg_inc<Config::kConsumerRegisters>();
    griddepcontrol_wait();
    consume(pipeline, scheduler,
            make_epilogue(d_map, staging, {workspace, m, n, batches}, scheduler, warp),
            OUTPUT_OF_PARAMETERS, warp, Config::kSwapped ? b_scale : a_scale,
            Config::kSwapped ? a_scale : b_scale);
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
