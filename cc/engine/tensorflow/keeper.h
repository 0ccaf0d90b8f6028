// A resource handle that keeps one of our objects alive.
#pragma once

#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/resource_base.h"
#include "tensorflow/core/framework/resource_handle.h"

namespace tftrt::tf {

template <class T>
struct Keeper final : tensorflow::ResourceBase {
  std::string DebugString() const override { return "part of a TensorRT engine"; }

  std::shared_ptr<T> held;
};

template <class T>
absl::Status OutputKeeper(tensorflow::OpKernelContext* context, int index,
                          std::shared_ptr<T> held) {
  tensorflow::Tensor* handle;
  TF_RETURN_IF_ERROR(context->allocate_output(index, tensorflow::TensorShape(), &handle));
  auto* keeper = new Keeper<T>;
  keeper->held = std::move(held);
  handle->scalar<tensorflow::ResourceHandle>()() =
      tensorflow::ResourceHandle::MakeRefCountingHandle(keeper, context->device()->name());
  return absl::OkStatus();
}

// Null if the tensor is no keeper of a T.
template <class T>
T* KeptBy(const tensorflow::Tensor& handle) {
  if (handle.dims() != 0) return nullptr;
  const auto* keeper =
      handle.scalar<tensorflow::ResourceHandle>()().GetResource<Keeper<T>>().value_or(nullptr);
  return keeper ? keeper->held.get() : nullptr;
}

}  // namespace tftrt::tf
