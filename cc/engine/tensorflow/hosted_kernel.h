// One of TensorFlow's kernels, run on memory that is not TensorFlow's.
#pragma once

#include "cc/engine/tensorflow/hosted_node.h"

namespace tftrt::tf {

class HostedKernel {
 public:
  // Where the kernel works. On a CPU there is only the device.
  struct Place {
    DeviceBase* device;
    DeviceContext* context = nullptr;
    void* stream = nullptr;
  };

  // The kernel for the caller's device.
  static tftrt::Status Create(const HostedNode& node, OpKernelContext* caller,
                              std::unique_ptr<HostedKernel>& kernel);

  // `args` has the inputs that are not constant, and the outputs at the positions `wanted`, all in
  // the device's memory. The kernel allocates its own outputs, which are copied there only if they
  // have those shapes. The failure is kInvalid if they do not, and of another kind otherwise.
  tftrt::Status Run(OpKernelContext* caller, const Place& place, const Args& args,
                    const Ints& wanted) const;

  bool is_async() const { return kernel_->AsAsync(); }

 private:
  tftrt::Status Gather(const Place& place, const Args& args, std::vector<TfTensor>& inputs) const;
  tftrt::Status Deliver(OpKernelContext& context, const Place& place, const Args& args,
                        const Ints& wanted) const;

  std::unique_ptr<OpKernel> kernel_;
  std::vector<std::optional<TfTensor>> constants_;
  std::vector<AllocatorAttributes> input_places_, output_places_;
};

}  // namespace tftrt::tf
