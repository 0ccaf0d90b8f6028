#include "cc/engine/tensorflow/recording_device.h"

#include <climits>

#include "xla/stream_executor/stream.h"
#include "xla/stream_executor/stream_executor.h"

namespace tftrt::tf {

// The binary interface of Eigen's StreamInterface and GpuDevice, whose header needs CUDA's. They
// are not in the unnamed namespace, where the compiler would assume that it sees every subclass.
struct EigenStream {
  virtual ~EigenStream() = default;
  virtual void* const& stream() const = 0;
  virtual const void* deviceProperties() const = 0;
  virtual void* allocate(size_t bytes) const = 0;
  virtual void deallocate(void* memory) const = 0;
  virtual void* scratchpad() const = 0;
  virtual void* semaphore() const = 0;
};

struct EigenDevice {
  const EigenStream* stream;
  int max_blocks = INT_MAX;
};

namespace {

class KeptMemory final : public Allocator {
 public:
  explicit KeptMemory(trt::StreamMemory& memory) : memory_(memory) {}

  std::string Name() override { return "tftrt_recording"; }
  void* AllocateRaw(size_t, size_t bytes) override {
    return memory_.allocate(bytes, trt::kTensorAlignment, 0);
  }
  void DeallocateRaw(void* memory) override { memory_.free(memory); }

 private:
  trt::StreamMemory& memory_;
};

// What Eigen gives one run of a kernel.
class OnStream final : public PerOpGpuDevice {
 public:
  OnStream(void* stream, const void* properties, Allocator& memory)
      : stream_(stream, properties, memory) {}

  const Eigen::GpuDevice& device() const override {
    return reinterpret_cast<const Eigen::GpuDevice&>(device_);
  }

 private:
  class Stream final : public EigenStream {
   public:
    Stream(void* stream, const void* properties, Allocator& memory)
        : stream_(stream), properties_(properties), memory_(memory) {}
    ~Stream() override {
      if (scratch_) deallocate(scratch_);
    }

    void* const& stream() const override { return stream_; }
    const void* deviceProperties() const override { return properties_; }
    void* allocate(size_t bytes) const override {
      void* memory = memory_.AllocateRaw(0, std::max<size_t>(bytes, 1));
      if (!memory) throw std::bad_alloc();  // Eigen does not check.
      return memory;
    }
    void deallocate(void* memory) const override { memory_.DeallocateRaw(memory); }
    void* scratchpad() const override {
      if (scratch_) return scratch_;
      constexpr size_t kBytes = kScratchBytes + sizeof(unsigned);
      Gpu gpu{stream_};
      (void)FillOnGpu(gpu, scratch_ = allocate(kBytes), 0, kBytes);  // The next launch would fail.
      return scratch_;
    }
    void* semaphore() const override { return static_cast<char*>(scratchpad()) + kScratchBytes; }

   private:
    static constexpr size_t kScratchBytes = 1024;

    void* const stream_;
    const void* const properties_;
    Allocator& memory_;
    mutable void* scratch_ = nullptr;
  };

  const Stream stream_;
  const EigenDevice device_{&stream_};
};

struct Context final : DeviceContext {
  stream_executor::Stream* stream() const override { return own.get(); }

  std::unique_ptr<stream_executor::Stream> own;
};

class StandIn final : public RecordingDevice {
 public:
  StandIn(OpKernelContext* context, trt::StreamMemory& memory,
          std::unique_ptr<stream_executor::Stream> stream)
      : RecordingDevice(context->env(), context->device()->attributes()),
        real_(*context->device()->UnderlyingDevice()),
        properties_(reinterpret_cast<const EigenDevice&>(context->eigen_gpu_device())
                        .stream->deviceProperties()),
        memory_(memory) {
    context_->own = std::move(stream);
  }

  DeviceContext* context() override { return context_.get(); }
  void* stream() const override { return context_->own->platform_specific_handle().stream; }
  tftrt::Status CheckUse() const override {
    if (!context_->own->ok()) return Unsupported("it cannot be replayed, since its stream failed");
    return misuse_ ? Unsupported("it cannot be replayed, since it uses ", misuse_) : Ok();
  }

  Allocator* GetAllocator(AllocatorAttributes where) override {
    if (!where.on_host()) return &memory_;
    if (where.gpu_compatible()) misuse_ = "pinned host memory";
    return real_.GetAllocator(where);
  }
  const AcceleratorDeviceInfo* tensorflow_accelerator_device_info() const override {
    misuse_ = "the device's own stream or its events";
    return real_.tensorflow_accelerator_device_info();
  }
  PerOpGpuDevice* MakeGpuDevice() override { return new OnStream(stream(), properties_, memory_); }
  const CpuWorkerThreads* tensorflow_cpu_worker_threads() const override {
    return real_.tensorflow_cpu_worker_threads();
  }
  const Eigen::ThreadPoolDevice* eigen_cpu_device() override { return real_.eigen_cpu_device(); }
  absl::Status Sync() override { return absl::UnimplementedError("a replay cannot wait"); }

 private:
  DeviceBase& real_;
  const void* const properties_;  // Eigen keeps them for good.
  KeptMemory memory_;
  const core::RefCountPtr<Context> context_{new Context};
  mutable const char* misuse_ = nullptr;
};

}  // namespace

tftrt::Status RecordingDevice::Create(OpKernelContext* context, trt::StreamMemory& memory,
                                      std::unique_ptr<RecordingDevice>& device) {
  auto stream = context->op_device_context()->stream()->parent()->CreateStream();
  if (!stream.ok()) return Unsupported("it got no stream (", stream.status().message(), ")");
  device = std::make_unique<StandIn>(context, memory, *std::move(stream));
  return Ok();
}

}  // namespace tftrt::tf
