#include "cc/engine/tensorflow/gpu.h"

#include "cc/tensorflow/bridge.h"
#include "cc/tensorrt/plugin.h"
#include "tensorflow/core/common_runtime/device_mgr.h"
#include "tensorflow/core/framework/function.h"
#include "tensorflow/core/framework/resource_mgr.h"
#include "tensorflow/core/framework/resource_var.h"
#include "tensorflow/core/platform/tensor_float_32_utils.h"
#include "tensorflow/core/util/determinism.h"

namespace tftrt::tf {
namespace {

[[maybe_unused]] const bool kFollowing =
    (trt::SetDeterminismQuery([] { return OpDeterminismRequired(); }), true);

// TensorFlow's allocator, which aligns to 256 bytes whatever it is asked for.
class Pool final : public trt::IGpuAllocator {
 public:
  explicit Pool(Allocator* allocator) : allocator_(allocator) {}

  void* allocate(uint64_t size, uint64_t alignment, uint32_t) noexcept override {
    const uint64_t slack = alignment > trt::kTensorAlignment ? alignment : 0;
    if (size == 0 || size > INT64_MAX - slack) return nullptr;
    AllocationAttributes attributes;
    attributes.retry_on_failure = false;  // The builder asks for much that it can do without.
    void* block = allocator_->AllocateRaw(trt::kTensorAlignment, size + slack, attributes);
    if (!block || !slack) return block;
    void* aligned = reinterpret_cast<void*>(DivUp(uintptr_t(block), alignment) * alignment);
    std::lock_guard lock(mutex_);
    blocks_[aligned] = block;
    return aligned;
  }

  void free(void* memory) noexcept override {
    if (!memory) return;
    std::unique_lock lock(mutex_);
    if (const auto found = blocks_.extract(memory)) memory = found.mapped();
    lock.unlock();
    allocator_->DeallocateRaw(memory);
  }

 private:
  Allocator* const allocator_;
  std::mutex mutex_;
  std::map<void*, void*> blocks_;  // Of what had to be aligned further.
};

tftrt::Status FromTf(const char* what, const absl::Status& status) {
  return status.ok() ? Ok() : Invalid(what, " (", status.message(), ")");
}

template <class T>
const T& Only(const TfTensor& tensor) {
  return *static_cast<const T*>(tensor.data());
}

// Empty if it cannot be read.
std::string HeaderOf(const std::string& path) {
  std::unique_ptr<RandomAccessFile> file;
  if (!Env::Default()->NewRandomAccessFile(path, &file).ok()) return "";
  char buffer[engine::kHeaderBytes];
  absl::string_view header;
  return file->Read(0, sizeof buffer, &header, buffer).ok() ? std::string(header) : "";
}

// LookupResource would refuse a variable on another device.
absl::Status FindVariable(OpKernelContext* context, const ResourceHandle& handle, TfTensor& value) {
  Var* variable = nullptr;
  core::RefCountPtr<Var> looked_up;
  if (handle.IsRefCounting()) {
    TF_ASSIGN_OR_RETURN(variable, handle.GetResource<Var>());
  } else {
    ResourceMgr* resources = context->resource_manager();
    if (const FunctionLibraryRuntime* library = context->function_library()) {
      Device* owner;
      TF_RETURN_IF_ERROR(library->device_mgr()->LookupDevice(handle.device(), &owner));
      resources = owner->resource_manager();
    }
    TF_RETURN_IF_ERROR(resources->Lookup<Var>(handle.container(), handle.name(), &variable));
    looked_up.reset(variable);
  }
  tf_shared_lock lock(*variable->mu());
  value = *variable->tensor();
  return value.IsInitialized() ? absl::OkStatus() : absl::NotFoundError("it has no value yet");
}

tftrt::Status ReadVariable(OpKernelContext* context, const TfTensor& handle,
                           engine::Variable& variable) {
  TfTensor value;
  TFTRT_TRY(FromTf("a variable cannot be read",
                   FindVariable(context, Only<ResourceHandle>(handle), value)));
  const std::optional<DType> type = ToCore(value.dtype());
  if (!type) return Unsupported("a variable is ", DataTypeString(value.dtype()));
  variable = {*type, std::string(value.TotalBytes(), '\0')};
  Gpu gpu{StreamOf(context)};
  TFTRT_TRY(CopyOnGpu(gpu, variable.bytes.data(), value.data(), variable.bytes.size()));
  return WaitFor(gpu.stream);
}

}  // namespace

tftrt::Status DeviceOf(OpKernelContext* context, engine::Device*& device) {
  static std::mutex mutex;
  static auto* devices = new std::map<std::pair<Allocator*, void*>, engine::Device*>;
  Allocator* allocator = context->device()->GetAllocator({});
  void* stream = StreamOf(context);
  std::lock_guard lock(mutex);
  engine::Device*& found = (*devices)[{allocator, stream}];
  if (!found) {
    GpuInfo gpu;
    TFTRT_TRY(DescribeCurrentGpu(gpu));
    found = new engine::Device{gpu, {*new Pool(allocator), stream}};
  }
  device = found;
  return Ok();
}

engine::Switches CurrentSwitches() {
  return {tensor_float_32_execution_enabled(), OpDeterminismRequired()};
}

bool SharedEngine::Matches(const Sources& sources) const {
  const TfTensor& path = *sources[0];
  if (path.NumElements() != 1 || absl::string_view(Only<tstring>(path)) != path_) return false;
  for (size_t i = 0; i < variables_.size(); ++i) {
    const TfTensor& handle = *sources[1 + i];
    if (handle.NumElements() != 1 || Only<ResourceHandle>(handle).name() != variables_[i]) {
      return false;
    }
  }
  return true;
}

tftrt::Status SharedEngine::Of(OpKernelContext* context, const Sources& sources, Caller caller,
                               std::shared_ptr<const SharedEngine>& shared) {
  auto made = std::make_shared<SharedEngine>();
  for (const TfTensor* source : sources) {
    if (source->NumElements() != 1) return Invalid("its file and its variables must be scalars");
  }
  made->path_ = Only<tstring>(*sources[0]);
  made->header_ = HeaderOf(made->path_);
  for (size_t i = 1; i < sources.size(); ++i) {
    made->variables_.push_back(Only<ResourceHandle>(*sources[i]).name());
  }
  made->owner_ = context->device()->UnderlyingDevice();
  TFTRT_TRY(DeviceOf(context, made->device_));

  static std::mutex mutex;
  static auto* all = new std::vector<std::weak_ptr<const SharedEngine>>;
  std::vector<std::shared_ptr<const SharedEngine>> alive;  // Let go after the lock.
  std::lock_guard lock(mutex);
  for (const auto& weak : *all) {
    if (auto other = weak.lock()) alive.push_back(std::move(other));
  }
  for (const auto& other : alive) {
    // A file may be gone by the first call, when its engine was loaded long before.
    const bool same_file =
        made->header_.empty() ? other->path_ == made->path_ : other->header_ == made->header_;
    if (same_file && other->owner_ == made->owner_ && other->variables_ == made->variables_) {
      made->loader_ = other->loader_;
    }
    if (same_file && other->caller_.fallback == caller.fallback) {
      if (!caller.fast_calls) caller.fast_calls = other->caller_.fast_calls;
      caller.general_only |= other->caller_.general_only;
    }
  }
  made->caller_ = std::move(caller);
  if (!made->loader_) made->loader_ = std::make_shared<engine::Loader>(*made->device_);
  all->assign(alive.begin(), alive.end());
  all->push_back(shared = made);
  return Ok();
}

engine::Outcome SharedEngine::Load(OpKernelContext* context, const Sources& sources,
                                   engine::Building building,
                                   const std::vector<engine::Argument>* call) const {
  auto read_file = [&](std::string& bytes) {
    return FromTf("its file cannot be read", ReadFileToString(Env::Default(), path_, &bytes));
  };
  auto read_variable = [&](size_t index, engine::Variable& variable) {
    if (1 + index >= sources.size()) return Invalid("its file needs more variables than it has");
    return ReadVariable(context, *sources[1 + index], variable);
  };
  return loader_->Load({read_file, read_variable, CurrentSwitches(), building, call});
}

}  // namespace tftrt::tf
