#include "cc/engine/tensorflow/hosted_kernel.h"

#include "cc/core/stream.h"
#include "tensorflow/core/framework/allocation_description.pb.h"
#include "tensorflow/core/public/version.h"

namespace tftrt::tf {
namespace {

// TensorFlow lets a kernel overwrite an input only if the tensor owns its memory.
class Borrowed final : public TensorBuffer {
 public:
  explicit Borrowed(const tftrt::Tensor& tensor)
      : TensorBuffer(tensor.data), bytes_(tensor.bytes()) {}

  size_t size() const override { return bytes_; }
  TensorBuffer* root_buffer() override { return this; }
  void FillAllocationDescription(AllocationDescription*) const override {}
  bool OwnsMemory() const override { return false; }

 private:
  const size_t bytes_;
};

tftrt::Status Failure(const char* what, const absl::Status& status) {
  return status.ok() ? Ok() : Unsupported(what, " (", status.message(), ")");
}

std::vector<AllocatorAttributes> PlacesOf(const MemoryTypeVector& types) {
  std::vector<AllocatorAttributes> places(types.size());
  for (size_t i = 0; i < types.size(); ++i) places[i].set_on_host(types[i] == HOST_MEMORY);
  return places;
}

TensorShape ShapeOf(const tftrt::Tensor& tensor) {
  return TensorShape(absl::Span<const int64_t>(tensor.shape.begin(), tensor.rank()));
}

tftrt::Status Copy(const HostedKernel::Place& place, void* to, const void* from, size_t bytes) {
  Gpu gpu{place.stream};
  if (place.context) return CopyOnGpu(gpu, to, from, bytes);
  std::copy_n(static_cast<const char*>(from), bytes, static_cast<char*>(to));
  return Ok();
}

}  // namespace

tftrt::Status HostedKernel::Create(const HostedNode& node, OpKernelContext* caller,
                                   std::unique_ptr<HostedKernel>& kernel) {
  constexpr char kFailed[] = "its kernel could not be made";
  DeviceBase* device = caller->device()->UnderlyingDevice();
  OpKernel* created = nullptr;
  TFTRT_TRY(Failure(
      kFailed, CreateOpKernel(DeviceType(device->attributes().device_type()), device,
                              device->GetAllocator({}), caller->function_library(),
                              caller->resource_manager(), node, TF_GRAPH_DEF_VERSION, &created)));
  auto made = std::make_unique<HostedKernel>();
  made->kernel_.reset(created);
  made->input_places_ = PlacesOf(created->input_memory_types());
  made->output_places_ = PlacesOf(created->output_memory_types());
  made->constants_.resize(created->num_inputs());
  for (int i = 0; i < created->num_inputs(); ++i) {
    if (const TensorProto* proto = ConstantInput(node->node_def, i)) {
      TfTensor* value = &made->constants_[i].emplace();
      TFTRT_TRY(
          Failure(kFailed, device->MakeTensorFromProto(*proto, made->input_places_[i], value)));
    }
  }
  kernel = std::move(made);
  return Ok();
}

// Kernels abort on memory that is aligned less than TensorFlow's own, so such an input is copied.
tftrt::Status HostedKernel::Gather(const Place& place, const Args& args,
                                   std::vector<TfTensor>& inputs) const {
  const tftrt::Tensor* next = args.in.begin();
  bool wait = false;
  for (size_t i = 0; i < constants_.size(); ++i) {
    if (constants_[i]) {
      inputs.push_back(*constants_[i]);
      continue;
    }
    const tftrt::Tensor& given = *next++;
    const bool on_host = input_places_[i].on_host();
    if (!on_host && uintptr_t(given.data) % Allocator::kAllocatorAlignment == 0) {
      inputs.emplace_back(ToTf(given.dtype), ShapeOf(given),
                          core::RefCountPtr<TensorBuffer>(new Borrowed(given)));
      continue;
    }
    const TfTensor& copy = inputs.emplace_back(place.device->GetAllocator(input_places_[i]),
                                               ToTf(given.dtype), ShapeOf(given));
    if (!copy.IsInitialized()) return Unsupported("there is no room for its input ", i);
    TFTRT_TRY(Copy(place, copy.data(), given.data, given.bytes()));
    wait |= on_host;
  }
  return wait && place.context ? WaitFor(place.stream) : Ok();
}

tftrt::Status HostedKernel::Deliver(OpKernelContext& context, const Place& place, const Args& args,
                                    const Ints& wanted) const {
  for (int i = 0; i < args.out.size(); ++i) {
    const TfTensor* result = context.mutable_output(wanted[i]);
    const tftrt::Tensor& room = args.out[i];
    if (!result || !result->IsInitialized() || result->dtype() != ToTf(room.dtype)) {
      return Invalid("its kernel gave no ", Name(room.dtype), " for output ", wanted[i]);
    }
    if (result->shape() != ShapeOf(room)) {
      return Invalid("its kernel gave output ", wanted[i], " the shape ",
                     result->shape().DebugString(), ", and its rule says ",
                     ShapeOf(room).DebugString(), ". Give host_op a rule that is right. If the ",
                     "size depends on data, the op cannot be in an engine");
    }
    TFTRT_TRY(Copy(place, room.data, result->data(), room.bytes()));
    const bool is_pinned =
        place.context && output_places_[wanted[i]].on_host() && !IsPageable(result->data());
    if (is_pinned) TFTRT_TRY(WaitFor(place.stream));  // It is about to be freed.
  }
  return Ok();
}

tftrt::Status HostedKernel::Run(OpKernelContext* caller, const Place& place, const Args& args,
                                const Ints& wanted) const {
  std::vector<TfTensor> inputs;
  TFTRT_TRY(Gather(place, args, inputs));
  std::vector<TensorValue> values;
  for (TfTensor& input : inputs) values.emplace_back(&input);

  OpKernelContext::Params params;
  params.op_kernel = kernel_.get();
  params.device = place.device;
  params.op_device_context = place.context;
  params.inputs = values;
  params.input_alloc_attrs = input_places_;
  params.output_attr_array = output_places_.data();
  params.step_id = caller->step_id();
  params.step_container = caller->step_container();
  params.resource_manager = caller->resource_manager();
  params.function_library = caller->function_library();
  params.cancellation_manager = caller->cancellation_manager();
  params.runner = caller->runner();
  OpKernelContext context(&params);
  if (context.status().ok()) kernel_->Compute(&context);  // This waits for an asynchronous one.
  TFTRT_TRY(Failure("its kernel failed", context.status()));
  return Deliver(context, place, args, wanted);
}

}  // namespace tftrt::tf
