// Sums the columns of x in SPLITS parts, through a workspace.

__global__ void sum_rows(const float* x, float* sums, int rows_each, int m, int n) {
  const int column = blockIdx.x * blockDim.x + threadIdx.x, first = blockIdx.y * rows_each;
  if (column >= n) return;
  float sum = 0;
  for (int row = first; row < min(m, first + rows_each); ++row) sum += x[row * n + column];
  sums[blockIdx.y * n + column] = sum;
}

void launch(const float* x, float* out, float* workspace, int m, int n) {
  const int blocks = (n + 127) / 128;
  sum_rows<<<dim3(blocks, SPLITS), 128>>>(x, workspace, (m + SPLITS - 1) / SPLITS, m, n);
  sum_rows<<<blocks, 128>>>(workspace, out, SPLITS, SPLITS, n);
}

void launch_allocating_once(const float* x, float* out, int m, int n) {
  static float* workspace = nullptr;
  if (!workspace) cudaMalloc(&workspace, SPLITS * n * sizeof(float));
  launch(x, out, workspace, m, n);
}

// As with CUTLASS's device API, one call takes the arguments and another launches.
struct {
  const float* x;
  float* out;
} prepared;

void initialize(const float* x, float* out, float*, int, int) { prepared = {x, out}; }

void run(const float*, float*, float* workspace, int m, int n) {
  launch(prepared.x, prepared.out, workspace, m, n);
}
