// out = 2 x through TMA. As many launchers do, it encodes its tensor maps on the first call only.

#include <cuda.h>

#include <cuda/barrier>
#include <cuda/ptx>

__global__ void double_tiles(const __grid_constant__ CUtensorMap x,
                             const __grid_constant__ CUtensorMap out) {
  __shared__ alignas(128) float tile[TILE * TILE];
  __shared__ alignas(8) uint64_t full;
  namespace ptx = cuda::ptx;
  const int at[2] = {int(blockIdx.x) * TILE, int(blockIdx.y) * TILE};
  if (threadIdx.x == 0) {
    ptx::mbarrier_init(&full, 1);
    ptx::fence_proxy_async();
    ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, &full,
                                   sizeof(tile));
    ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, tile, &x, at, &full);
  }
  __syncthreads();
  while (!ptx::mbarrier_try_wait_parity(&full, 0)) {
  }
  for (int i = threadIdx.x; i < TILE * TILE; i += blockDim.x) tile[i] *= 2;
  ptx::fence_proxy_async();
  __syncthreads();
  if (threadIdx.x == 0) {
    ptx::cp_async_bulk_tensor(ptx::space_global, ptx::space_shared, &out, at, tile);
    ptx::cp_async_bulk_commit_group();
    ptx::cp_async_bulk_wait_group(ptx::n32_t<0>());
  }
}

CUtensorMap map_of(float* matrix, int m, int n) {
  CUtensorMap map;
  const cuuint64_t extents[] = {cuuint64_t(n), cuuint64_t(m)}, pitch[] = {n * sizeof(float)};
  const cuuint32_t box[] = {TILE, TILE}, steps[] = {1, 1};
  cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 2, matrix, extents, pitch, box,
                         steps, {}, {}, {}, {});
  return map;
}

void launch(float* x, float* out, int m, int n) {
  static const CUtensorMap of_x = map_of(x, m, n), of_out = map_of(out, m, n);
  double_tiles<<<dim3((n + TILE - 1) / TILE, (m + TILE - 1) / TILE), 128>>>(of_x, of_out);
}
