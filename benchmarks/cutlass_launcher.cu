// Runs the CUTLASS kernel of an exported "winner.hpp", with the signature of an exported launcher.

#include "winner.hpp"

using namespace tiletune_winner;

extern "C" cudaError_t tiletune_winner_workspace_bytes(size_t* bytes) {
  *bytes = 0;
  return cudaSuccess;
}

extern "C" cudaError_t run_cutlass(const Element* a, const Element* b, ElementD* d, int m, int n,
                                   int k, int batch, void* workspace, cudaStream_t stream) {
  Gemm::Arguments arguments{
      cutlass::gemm::GemmUniversalMode::kGemm,
      {m, n, k, batch},
      {a, {k, _1{}, int64_t(m) * k}, b, {k, _1{}, int64_t(n) * k}},
      {{}, nullptr, {n, _1{}, int64_t(m) * n}, d, {n, _1{}, int64_t(m) * n}},
  };
  arguments.hw_info.sm_count = cutlass::KernelHardwareInfo::query_device_multiprocessor_count();
  arguments.scheduler.raster_order = kRasterOrder;
  arguments.scheduler.max_swizzle_size = kMaxSwizzleSize;
  const bool with_pdl = true;
  const bool ran =
      Gemm::can_implement(arguments) == cutlass::Status::kSuccess &&
      Gemm()(arguments, workspace, stream, nullptr, with_pdl) == cutlass::Status::kSuccess;
  return ran ? cudaSuccess : cudaErrorInvalidValue;
}
