// Cutting a bounded result down to its true size.
#pragma once

#include "cc/tensorflow/bridge.h"

namespace tftrt::tf {

// Makes `y` the start of `x`'s memory, with a shape of no more elements. They may be one object.
// Unless `on_host`, both are on the kernel's GPU.
tftrt::Status TakeStart(OpKernelContext* context, const TfTensor& x, const TensorShape& shape,
                        bool on_host, TfTensor& y);

}  // namespace tftrt::tf
