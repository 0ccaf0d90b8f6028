// Decides which calls of an engine are recorded as CUDA graphs, and keeps the recordings.
#pragma once

#include <map>
#include <mutex>

#include "cc/core/json.h"
#include "cc/tensorrt/recording.h"
#include "tensorflow/compiler/tf2tensorrt/utils/trt_lru_cache.h"

namespace tftrt::conversion {

class Recordings {
 public:
  using Cache = tensorflow::tensorrt::TRTEngineCacheResource;

  // The inputs' shapes, and whether op determinism is on.
  using Key = std::pair<std::vector<std::vector<int64_t>>, bool>;
  static Key KeyOf(const tensorflow::OpKernelContext& context);

  // Every kernel that shares the cache gets the same object, which lives as long as the cache.
  static Recordings& Of(Cache& cache, const std::string& name, void* stream);

  Recordings(Cache& cache, std::string name, void* stream);
  ~Recordings();

  // Serves the call from a recording, which it makes if one is due. Returns false, with no output
  // allocated, if the call is left to TF-TRT.
  bool Serve(const Key& key, tensorflow::OpKernelContext& context);

  // Notes that TF-TRT has served a call. By then it has built the engine, if it ever will.
  void Count(const Key& key);

  void Describe(Json::Array& list);

 private:
  struct Entry {
    int calls = 0;
    bool tried = false;
    std::unique_ptr<trt::Recording> recording;
    std::string refusal;
    int64_t replays = 0;
  };

  // TensorFlow reuses memory in the order of its own stream, and TensorRT writes on others.
  class Allocator final : public nvinfer1::IGpuAllocator {
   public:
    Allocator(IGpuAllocator& inner, void* stream) : inner_(inner), stream_(stream) {}
    void* allocate(uint64_t size, uint64_t alignment, uint32_t flags) noexcept override;
    void free(void* memory) noexcept override { inner_.free(memory); }

   private:
    IGpuAllocator& inner_;
    void* stream_;
  };

  // A share of the process's budget for recordings.
  struct Reservation {
    ~Reservation();
    Status Add(size_t more);
    size_t bytes = 0;
  };

  nvinfer1::ICudaEngine* Engine() const;
  Status Record(Entry& entry, tensorflow::OpKernelContext& context);

  Cache& cache_;
  tensorflow::core::WeakPtr<Cache> watch_;
  const std::string name_;
  void* const stream_;
  Allocator allocator_;

  std::mutex recording_;  // One recording is made at a time. This guards the group below.
  int copies_ = 0, recorded_ = 0;
  Reservation reservation_;
  trt::DeviceMemory scratch_;

  std::mutex mutex_;  // Guards the entries, and orders the replays.
  std::map<Key, Entry> entries_;
};

}  // namespace tftrt::conversion
