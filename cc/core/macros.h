#pragma once

// Libraries are built with hidden symbols. This marks the ones that other libraries link to.
#define TFTRT_API __attribute__((visibility("default")))
#define TFTRT_C_API extern "C" TFTRT_API

// Marks code that CPU and CUDA kernels share.
#ifdef __CUDACC__
#define TFTRT_HD __host__ __device__ __forceinline__
#else
#define TFTRT_HD inline
#endif
