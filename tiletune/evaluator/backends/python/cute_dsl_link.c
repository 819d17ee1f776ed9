// Linked into each CuTe DSL function. A graph cannot capture the legacy default stream, which a
// launch that names no stream would get, so every launch goes to the bench's per-thread stream.

#include <stddef.h>

// The fields of cudaLaunchConfig_t.
typedef struct {
  unsigned grid[3], block[3];
  size_t shared_bytes;
  void* stream;
  void* attributes;
  unsigned attribute_count;
} LaunchConfig;

int __real_cudaLaunchKernelExC(const LaunchConfig*, const void*, void**);

int __wrap_cudaLaunchKernelExC(const LaunchConfig* given, const void* kernel, void** arguments) {
  LaunchConfig config = *given;
  // cudaStreamPerThread.
  config.stream = (void*)2;
  return __real_cudaLaunchKernelExC(&config, kernel, arguments);
}
