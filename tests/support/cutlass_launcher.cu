// Runs the CUTLASS kernel of an exported "winner.hpp", with the signature of an exported launcher.
// Each term of the epilogue is a macro.

#include "winner.hpp"

using namespace tiletune_winner;

extern "C" cudaError_t tiletune_winner_workspace_bytes(size_t* bytes) {
  *bytes = 0;
  return cudaSuccess;
}

extern "C" cudaError_t run_cutlass(const Element* a, const Element* b, ElementD* d,
#if ROW_SCALES || BLOCK_SCALES
                                   const float* a_scale, const float* b_scale,
#endif
#if BIAS
                                   const ElementD* bias,
#endif
                                   int m, int n, int k, int batch, void* workspace,
                                   cudaStream_t stream) {
  const auto shape = make_shape(m, n, k, batch);
  const Mainloop::StrideA stride_a{k, _1{}, int64_t(m) * k};
  const Mainloop::StrideB stride_b{k, _1{}, int64_t(n) * k};
  Gemm::Arguments arguments{
      cutlass::gemm::GemmUniversalMode::kGemm,
      shape,
#if BLOCK_SCALES
      {a, stride_a, b, stride_b, a_scale, Scales::tile_atom_to_shape_SFA(shape), b_scale,
       Scales::tile_atom_to_shape_SFB(shape)},
#else
      {a, stride_a, b, stride_b},
#endif
      {{}, nullptr, {n, _1{}, int64_t(m) * n}, d, {n, _1{}, int64_t(m) * n}},
  };
#if ROW_SCALES && BIAS
  arguments.epilogue.thread = fusion_arguments(a_scale, b_scale, m, n, 1, 0, bias);
#elif ROW_SCALES
  arguments.epilogue.thread = fusion_arguments(a_scale, b_scale, m, n);
#elif BIAS
  arguments.epilogue.thread.bias_ptr = bias;
#endif
  arguments.hw_info.sm_count = cutlass::KernelHardwareInfo::query_device_multiprocessor_count();
  arguments.scheduler.raster_order = kRasterOrder;
  arguments.scheduler.max_swizzle_size = kMaxSwizzleSize;
  const bool with_pdl = true;
  const bool ran =
      Gemm::can_implement(arguments) == cutlass::Status::kSuccess &&
      Gemm()(arguments, workspace, stream, nullptr, with_pdl) == cutlass::Status::kSuccess;
  return ran ? cudaSuccess : cudaErrorInvalidValue;
}
