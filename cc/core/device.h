// What a kernel is given: its tensors, and the device to run on.
#pragma once

#include <functional>

#include "cc/core/dtype.h"
#include "cc/core/shape.h"

namespace tftrt {

[[noreturn]] TFTRT_API void ThrowWrongType(DType held, DType wanted);

// A dense row-major tensor that the caller owns. `data` may be null when it is empty, and is
// aligned only to its element.
struct Tensor {
  void* data = nullptr;
  DType dtype = DType::kFloat32;
  Extents shape;
  float scale = 1;  // For int8: an element stands for scale times its value.

  // Throws if T is an element type other than the tensor's. Any other T, such as an unsigned
  // integer or a vector, is a view of the memory.
  template <class T>
  T* as() const {
    using Element = std::remove_cv_t<T>;
    if constexpr (kIsElement<Element>) {
      if (data && dtype != DTypeOf<Element>()) ThrowWrongType(dtype, DTypeOf<Element>());
    }
    return static_cast<T*>(data);
  }
  int rank() const { return shape.size(); }
  int64_t size() const { return Volume(shape); }
  size_t bytes() const { return size() * SizeOf(dtype); }
};

struct Args {
  SmallVector<Tensor, kMaxPorts> in, out;
  bool deterministic = false;  // Results must repeat bit for bit.
};

// An int32 or int64 tensor, read and written without a kernel for each type.
struct IndexArray {
  void* data;
  bool wide;

  IndexArray() = default;
  explicit IndexArray(const Tensor& tensor)
      : data(tensor.data), wide(tensor.dtype == DType::kInt64) {}

  TFTRT_HD int64_t operator[](int64_t i) const {
    return wide ? static_cast<const int64_t*>(data)[i] : static_cast<const int32_t*>(data)[i];
  }
  TFTRT_HD void Set(int64_t i, int64_t value) const {
    if (wide) {
      static_cast<int64_t*>(data)[i] = value;
    } else {
      static_cast<int32_t*>(data)[i] = static_cast<int32_t>(value > INT32_MAX ? INT32_MAX : value);
    }
  }
};

// Carves a workspace into buffers. One with no memory only measures, so a kernel states its
// layout once and runs it for both purposes.
class Arena {
 public:
  static constexpr size_t kAlignment = 256;

  Arena() = default;
  explicit Arena(void* memory) : base_(DivUp(uintptr_t(memory), kAlignment) * kAlignment) {}

  template <class T>
  T* Take(size_t count) {
    T* buffer = base_ ? reinterpret_cast<T*>(base_ + used_) : nullptr;
    used_ += DivUp(count * sizeof(T), kAlignment) * kAlignment;
    return buffer;
  }

  // The workspace that the buffers taken so far need, wherever it starts.
  size_t bytes() const { return used_ ? used_ + kAlignment : 0; }

 private:
  uintptr_t base_ = 0;
  size_t used_ = 0;
};

// The host's thread pool. This base class is a pool of one.
class Cpu {
 public:
  using Range = std::function<void(int64_t begin, int64_t end)>;

  virtual ~Cpu() = default;
  virtual int threads() const { return 1; }

  // Runs `body` over parts of [0, count). `cost` is the rough number of cycles for one item.
  virtual void ParallelFor(int64_t count, int64_t /*cost*/, const Range& body) {
    if (count > 0) body(0, count);
  }
};

struct Gpu {
  void* stream = nullptr;  // A cudaStream_t.
  Arena workspace;         // As large as the op's Workspace() said.
};

// Calls `body()`, compiled for AVX2 too where the CPU has it. The results are the same bits.
#if defined(__x86_64__) && !defined(__CUDACC__)
template <class Body>
__attribute__((target("avx2"), flatten)) void WithAvx2(const Body& body) {
  body();
}

template <class Body>
void Vectorized(const Body& body) {
  __builtin_cpu_supports("avx2") ? WithAvx2(body) : body();
}
#else
template <class Body>
void Vectorized(const Body& body) {
  body();
}
#endif

// Calls `body(i)` for each i in [0, count). cuda.cuh has the same for a Gpu, so that a simple
// kernel is one functor with a TFTRT_HD call operator.
template <class Body>
Status ForEach(Cpu& cpu, int64_t count, const Body& body, int64_t cost = 1) {
  cpu.ParallelFor(count, cost, [&body](int64_t begin, int64_t end) {
    Vectorized([&body, begin, end] {
      const Body local = body;  // A copy cannot alias the output, which lets the loop vectorize.
      for (int64_t i = begin, last = end; i < last; ++i) local(i);
    });
  });
  return Ok();
}

template <class In, class Out, class Function>
struct TransformOne {
  const In* in;
  Out* out;
  Function function;
  TFTRT_HD void operator()(int64_t i) const { out[i] = function(in[i]); }
};

// out[i] = function(in[i]). This too has a twin for a Gpu.
template <class In, class Out, class Function>
Status Transform(Cpu& cpu, const In* in, Out* out, int64_t count, const Function& function) {
  return ForEach(cpu, count, TransformOne<In, Out, Function>{in, out, function});
}

// Stream-ordered memory operations, for code that nvcc does not compile.
TFTRT_API Status CopyOnGpu(Gpu& gpu, void* to, const void* from, size_t bytes);
TFTRT_API Status FillOnGpu(Gpu& gpu, void* to, uint8_t byte, size_t bytes);

}  // namespace tftrt
