// Stands for a norm or an activation at a few tokens. It has no griddepcontrol, so the launches on
// either side of it cannot overlap each other.
extern "C" __global__ void spacer(float4* values) {
  float4& four = values[blockIdx.x * blockDim.x + threadIdx.x];
  four = {0.5f * four.x + 1, 0.5f * four.y + 1, 0.5f * four.z + 1, 0.5f * four.w + 1};
}
