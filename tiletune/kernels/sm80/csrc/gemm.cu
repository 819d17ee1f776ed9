// D = A * B^T, one CTA for each tile.

#include "epilogue.cuh"

extern "C" __global__ void __launch_bounds__(kThreads, 1)
    gemm(const u16* a, const u16* b, int order_by_rows, u32 cta_group, OUTPUT_PARAMETERS) {
  extern __shared__ __align__(128) u8 storage[];
  const u32 shared = shared_address(storage);

  const u32 tiles_m = ceil_div(m, Config::kTileM), tiles_n = ceil_div(n, Config::kTileN);
  const int batch = blockIdx.x / (tiles_m * tiles_n);
  const TileOrder order{order_by_rows != 0, cta_group};
  const TileCoord tile = ordered_tile(order, blockIdx.x % (tiles_m * tiles_n), tiles_m, tiles_n);
  const TileCoord first{tile.m * Config::kTileM, tile.n * Config::kTileN};
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const TileCoord offset{warp % Config::kWarpsM * kAtomsM * kAtomM,
                         warp / Config::kWarpsM * kAtomsN * kAtomN};

  Accumulators accumulators = {};
  multiply_tile(accumulators, Loader<TileA>(shared, a + u64(batch) * m * k, first.m, m, k),
                Loader<TileB>(shared, b + u64(batch) * n * k, first.n, n, k),
                FragmentReader(shared, offset, lane), k);

  const TileOrigin origin{batch, first.m + offset.m + lane / 4, first.n + offset.n + lane % 4 * 2};
  if (n % 2 == 0) {
    store_tile<true>(OUTPUT_OF_PARAMETERS, origin, accumulators);
  } else {
    store_tile<false>(OUTPUT_OF_PARAMETERS, origin, accumulators);
  }
}
