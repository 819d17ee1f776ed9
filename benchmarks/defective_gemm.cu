// d[m,n] = a[m,k] * b[k,n], with the defect that DEFECT names. A thread sums ROWS x COLUMNS of d.

enum Defect { none, one_wrong_element, write_past_output, illegal_address, endless_loop };

constexpr int kUnroll = UNROLL;

extern "C" __global__ void gemm(const float* a, const float* b, float* d, int m, int n, int k) {
  const int row = (blockIdx.y * WARPS + threadIdx.y) * ROWS;
  const int column = blockIdx.x * 32 * COLUMNS + threadIdx.x;

  float sums[ROWS][COLUMNS] = {};
#pragma unroll kUnroll
  for (int i = 0; i < k; ++i) {
    for (int r = 0; r < ROWS; ++r) {
      for (int c = 0; c < COLUMNS; ++c) {
        sums[r][c] += a[(row + r) * k + i] * b[i * n + column + 32 * c];
      }
    }
  }

  if (row == 0 && column == 0) {
    if (DEFECT == one_wrong_element) sums[0][0] += 1;
    if (DEFECT == write_past_output) d[m * n] = 0;
    if (DEFECT == illegal_address) *reinterpret_cast<volatile int*>(16) = 1;
    while (DEFECT == endless_loop) __nanosleep(1000);
  }

  for (int r = 0; r < ROWS; ++r) {
    for (int c = 0; c < COLUMNS; ++c) d[(row + r) * n + column + 32 * c] = sums[r][c];
  }
}
