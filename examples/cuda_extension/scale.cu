#include <cuda_runtime.h>

#include <cstdint>

__global__ void scale_kernel(const float* __restrict__ x, float* __restrict__ y, int64_t count, float factor) {
  const int64_t stride = int64_t{gridDim.x} * blockDim.x;
  for (int64_t at = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; at < count; at += stride) y[at] = x[at] * factor;
}

// A plain C function builds in seconds, where torch's headers take a minute.
extern "C" int scale(const float* x, float* y, int64_t count, float factor, int blocks, int threads, void* stream) {
  scale_kernel<<<blocks, threads, 0, static_cast<cudaStream_t>(stream)>>>(x, y, count, factor);
  return cudaGetLastError();
}
