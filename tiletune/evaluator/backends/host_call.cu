// Follows a user's source. It calls their host function, and turns every way in which that can
// end the process into a return value. The linker sends each wrapped call here.

#include <csetjmp>
#include <cstdio>
#include <exception>
#include <set>
#include <type_traits>
#include <utility>

namespace tiletune_host {

// As in host_function.py.
enum Ending { kReturned, kExited, kAsserted, kAborted, kThrew, kCudaError, kWrongCount };

// Each argument comes in both forms, and the parameter's type chooses.
struct Argument {
  long long integer;
  double real;
};

std::jmp_buf way_out;
int exit_status;
// What the function has allocated and not freed, as a launcher that allocates once leaves it.
std::set<void*> allocations;

template <typename Parameter>
Parameter convert(Argument argument) {
  if constexpr (std::is_pointer_v<Parameter>) {
    return reinterpret_cast<Parameter>(argument.integer);
  } else if constexpr (std::is_integral_v<Parameter> || std::is_enum_v<Parameter>) {
    return static_cast<Parameter>(argument.integer);
  } else {
    return Parameter(argument.real);
  }
}

template <typename Result, typename... Parameters, size_t... kIndex>
void call(Result (*entry)(Parameters...), const Argument* arguments,
          std::index_sequence<kIndex...>) {
  entry(convert<std::decay_t<Parameters>>(arguments[kIndex])...);
}

// Waiting is an error during capture, and a graph orders its launches anyway.
bool is_capturing() {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  cudaStreamIsCapturing(cudaStreamPerThread, &status);
  return status != cudaStreamCaptureStatusNone;
}

// `detail` gets the exit status, CUDA's error, or the number of parameters.
template <typename Result, typename... Parameters>
int guarded_call(Result (*entry)(Parameters...), const Argument* arguments, int count,
                 int* detail) {
  *detail = sizeof...(Parameters);
  if (count != sizeof...(Parameters)) return kWrongCount;
  if (const int ending = setjmp(way_out)) {
    *detail = exit_status;
    return ending;
  }
  try {
    call(entry, arguments, std::index_sequence_for<Parameters...>());
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return kThrew;
  } catch (...) {
    return kThrew;
  }
  *detail = cudaGetLastError();
  return *detail ? kCudaError : kReturned;
}

}  // namespace tiletune_host

extern "C" {

void __wrap_exit(int status) {
  tiletune_host::exit_status = status;
  std::longjmp(tiletune_host::way_out, tiletune_host::kExited);
}

void __wrap_abort() { std::longjmp(tiletune_host::way_out, tiletune_host::kAborted); }

void __wrap___assert_fail(const char* condition, const char* file, unsigned line, const char*) {
  std::fprintf(stderr, "%s:%u: Assertion `%s' failed.\n", file, line, condition);
  std::longjmp(tiletune_host::way_out, tiletune_host::kAsserted);
}

cudaError_t __real_cudaDeviceSynchronize();
cudaError_t __wrap_cudaDeviceSynchronize() {
  return tiletune_host::is_capturing() ? cudaSuccess : __real_cudaDeviceSynchronize();
}

cudaError_t __real_cudaStreamSynchronize_ptsz(cudaStream_t);
cudaError_t __wrap_cudaStreamSynchronize_ptsz(cudaStream_t stream) {
  return tiletune_host::is_capturing() ? cudaSuccess : __real_cudaStreamSynchronize_ptsz(stream);
}

cudaError_t __real_cudaMalloc(void**, size_t);
cudaError_t __wrap_cudaMalloc(void** address, size_t bytes) {
  const cudaError_t status = __real_cudaMalloc(address, bytes);
  if (status == cudaSuccess) tiletune_host::allocations.insert(*address);
  return status;
}

cudaError_t __real_cudaFree(void*);
cudaError_t __wrap_cudaFree(void* address) {
  tiletune_host::allocations.erase(address);
  return __real_cudaFree(address);
}

#pragma GCC visibility push(default)

int tiletune_call(const tiletune_host::Argument* arguments, int count, int* detail) {
  return tiletune_host::guarded_call(TILETUNE_ENTRY, arguments, count, detail);
}

#ifdef TILETUNE_SETUP
int tiletune_setup(const tiletune_host::Argument* arguments, int count, int* detail) {
  return tiletune_host::guarded_call(TILETUNE_SETUP, arguments, count, detail);
}
#endif

void tiletune_release() {
  for (void* address : std::exchange(tiletune_host::allocations, {})) __real_cudaFree(address);
}

#pragma GCC visibility pop
}
