// One GEMM of an expert layer: result[row] = weights[expert of row] * tokens[row]. It is the dense
// kernel with swap_ab: the weights lie along WGMMA's M, and an expert's tokens along its N, so each
// tile is only as wide as its tokens. The pipeline, main loops and epilogue are that kernel's.
//
//   weights thread   claim | TMA 0 | TMA 1 | ... | claim | TMA ...       the expert is the batch
//                      | queue     | full[0]
//   gather warps       +-> rows -> cp.async 0 | cp.async 1 | ...
//                      |           v
//   consumers          +--------> WGMMA 0 | WGMMA 1 | ... | activation, stmatrix, TMA store
//
// The down GEMM starts only after the gate-up GEMM has passed its PDL wait, when the routing is
// final. So it loads its first weights at once, and only its tokens wait.

#include "consumer.cuh"
#include "weight_loads.cuh"

constexpr int kThreads = 32 * kConsumerWarps + 32 + kGatherThreads;
static_assert(Config::kSwapped && Config::kClusterM == 1 && Config::kWarpgroupsN == 1,
              "a CTA gathers its own tokens, and only the weights are multicast");

extern "C" __global__ void __launch_bounds__(kThreads, 1) CLUSTER_DIMS
    ENTRY(WEIGHTS_PARAMETER, const __grid_constant__ TensorMap result_map, Out* result,
          const u8* input, const float* input_scales, const float* weight_scales, const Out* bias,
          ROUTING_PARAMETERS, const int* token_of_row, SpanList* list, int evict_first, float limit,
          int token_count, int columns, int k) {
  // Swizzle patterns repeat every 1,024 bytes of the address.
  extern __shared__ __align__(1024) u8 shared[];
  const u32 staging = shared_address(shared);
  const Pipeline pipeline{staging + kStagingBytes};
  const Extents extents(token_count, columns, k, 1, Config::kTileN);
  const bool is_sorted = kIsStandalone || token_count > 1;
  const Tokens tokens{input, is_sorted ? token_of_row : nullptr, input_scales, weight_scales};

  // The shuffle shows the compiler that a warp takes one branch.
  const int warp = __shfl_sync(0xffffffff, threadIdx.x / 32, 0);
  if (warp == 1 && elect_one()) {
    prefetch_weights_map(weights);
    tma_prefetch_map(result_map);
  }
  if (warp == 2) {
    TileQueue(pipeline).init(threadIdx.x % 32);
    init_barriers(pipeline, threadIdx.x % 32, kGatherThreads);
  }
  if constexpr (kClusterSize > 1) {
    cluster_arrive();
    cluster_wait();
  } else {
    __syncthreads();
  }

  if (warp >= kConsumerWarps) {
    if constexpr (Config::kMoveRegisters) setmaxnreg_dec<Config::kProducerRegisters>();
    if (warp > kConsumerWarps) {
      gather_tokens(pipeline, tokens, extents, threadIdx.x - 32 * (kConsumerWarps + 1));
    } else if (elect_one()) {
      load_weights(pipeline, list, IDS_OF_PARAMETERS, is_sorted,
                   weights_of(weights, extents, evict_first != 0), extents);
    }
  } else {
    if constexpr (Config::kMoveRegisters) setmaxnreg_inc<Config::kConsumerRegisters>();
    consume(pipeline, TransposedEpilogue(result_map, staging, warp, 0), extents, tokens, bias,
            limit, result, warp);
  }
}
