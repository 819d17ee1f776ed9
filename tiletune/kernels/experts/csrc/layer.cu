// An expert layer is a chain of kernels, each launched with PDL:
//
//   (quantise x) | sort | gate_up | (quantise) | down | weighted_sum
//
// This is compiled with the down GEMM's config.cuh, and grouped_gemm.cu again with the gate-up
// GEMM's. Each config.cuh is the dense kernel's, and adds `Layer` and the kernel's name, ENTRY.

#include "grouped_gemm.cu"
#include "quantise.cuh"
#include "sort.cuh"
#include "weighted_sum.cuh"
