// D = A * B^T. The last warpgroup loads, and the others multiply and store.

constexpr int kThreads = 32 * kConsumerWarps + 128;

template <class SomeEpilogue>
DEVICE void consume(Pipeline pipeline, Scheduler scheduler, SomeEpilogue epilogue,
                    const Output& output, int warp, const float* a_scale, const float* b_scale) {
  const int lane = threadIdx.x % 32;
  const int team = kTeams > 1 ? warp / kTeamWarps : 0, warpgroup = warp % kTeamWarps / 4;
  const TileCoord offset{warpgroup % kWarpgroupsM * kAtomM, warpgroup / kWarpgroupsM * kAtomN};
  const int first_row = offset.m + warp % 4 * kWarpRows;
  const auto skip_other_team = [&] {
    scheduler.advance();
    pipeline.skip(scheduler.k_tiles);
  };

  Turn turn(pipeline, team);
  if (team == 1) skip_other_team();
  for (; scheduler.has_tile(); scheduler.advance()) {
    const Place tile = scheduler.origin();
    const Place origin{tile.batch, tile.m + first_row, tile.n + offset.n};
    Accumulators accumulators;
    // For split-K, this only shows ptxas that the last tile's sums are dead.
    if constexpr (kPromotes || kSplits > 1) clear(accumulators);
    turn.wait();
    prefetch_c(output, origin, lane);
#if EARLY_TERMS
    const EarlyTerms terms(output, a_scale, b_scale, origin, lane);
#endif
    if constexpr (kPromotes) {
      multiply_tile_promoting(accumulators, pipeline, turn, offset, scheduler.k_tiles, lane);
    } else {
      multiply_tile(accumulators, pipeline, turn, offset, scheduler.k_tiles, lane);
    }
    if (first_row < kTileM && origin.m < output.m)
#if EARLY_TERMS
      epilogue.store(terms.apply(output, accumulators, lane), origin, accumulators, lane);
#else
      epilogue.store(output, origin, accumulators, lane);
#endif
    if (kTeams > 1) skip_other_team();
  }
  epilogue.drain(lane);
}

extern "C" __global__ void __launch_bounds__(kThreads, 1) CLUSTER_DIMS
    gemm(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b,
         const __grid_constant__ TensorMap d_map, u8* workspace, OUTPUT_PARAMETERS) {
  // Swizzle patterns repeat every 1,024 bytes of the address.
  extern __shared__ __align__(1024) u8 shared[];
  const u32 staging = shared_address(shared);
  const Pipeline pipeline{staging + (kSplits > 1 ? 0 : kStagingBytes)};

  // The shuffle shows the compiler that a warp takes one branch.
  const int warp = __shfl_sync(0xffffffff, threadIdx.x / 32, 0);
  if (warp == kConsumerWarps && elect_one()) {
    tma_prefetch_map(a);
    tma_prefetch_map(b);
    if (kSplits == 1 && tma_can_store(n)) tma_prefetch_map(d_map);
    init_barriers(pipeline);
  }
  __syncthreads();
  if constexpr (kClusterSize > 1) cluster_sync();

  if (warp >= kConsumerWarps) {
    if constexpr (kMoveRegisters) shrink_registers<kProducerRegisters>();
    if (warp == kConsumerWarps && elect_one()) produce(pipeline, Scheduler(m, n, k, batches), a, b);
#if BLOCK_SCALES
    if (warp == kConsumerWarps + 1) {
      produce_scales(pipeline, Scheduler(m, n, k, batches), a_scale, b_scale, m, n, k);
    }
#endif
  } else {
    if constexpr (kMoveRegisters) grow_registers<kConsumerRegisters>();
    const Scheduler scheduler(m, n, k, batches);
    wait_for_previous_kernel();
    if constexpr (kSplits > 1) {
      consume(pipeline, scheduler, SplitEpilogue(workspace, warp), OUTPUT_OF_PARAMETERS, warp,
              a_scale, b_scale);
    } else {
      consume(pipeline, scheduler, Epilogue(d_map, staging, warp), OUTPUT_OF_PARAMETERS, warp,
              a_scale, b_scale);
    }
  }
}
