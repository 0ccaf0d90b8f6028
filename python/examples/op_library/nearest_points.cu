#include "nearest_points.h"

namespace {

constexpr int kBlock = 128;

__device__ int64_t Thread() { return int64_t{blockIdx.x} * kBlock + threadIdx.x; }

__global__ void MeasureAll(NearestPoints problem) {
  if (Thread() < problem.pairs()) problem.Measure(Thread());
}

__global__ void SelectAll(NearestPoints problem) {
  if (Thread() < problem.rows()) problem.Select(Thread());
}

}  // namespace

const char* Launch(const NearestPoints& problem, void* stream) {
  MeasureAll<<<problem.pairs() / kBlock + 1, kBlock, 0, cudaStream_t(stream)>>>(problem);
  SelectAll<<<problem.rows() / kBlock + 1, kBlock, 0, cudaStream_t(stream)>>>(problem);
  const cudaError_t error = cudaGetLastError();
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}
