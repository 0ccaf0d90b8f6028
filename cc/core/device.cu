#include "cc/core/cuda.cuh"

namespace tftrt {

Status CopyOnGpu(Gpu& gpu, void* to, const void* from, size_t bytes) {
  if (bytes == 0 || to == from) return Ok();
  return Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, StreamOf(gpu)));
}

Status FillOnGpu(Gpu& gpu, void* to, uint8_t byte, size_t bytes) {
  return bytes == 0 ? Ok() : Check(cudaMemsetAsync(to, byte, bytes, StreamOf(gpu)));
}

}  // namespace tftrt
