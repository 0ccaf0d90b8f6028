// An op bound to its input shapes, for hosts that pass only bytes and buffers.
#pragma once

#include "cc/core/op.h"

namespace tftrt {

class TFTRT_API Call {
 public:
  // The bytes are a serialized op with two more fields: "_shapes", which holds each input's rank
  // and then its extents, and "_deterministic".
  static std::string Encode(const Op& op, const Args& args);
  static Status Decode(std::string_view bytes, Call& call);

  const Args& args() const { return args_; }
  size_t Workspace() const { return op_->Workspace(args_); }

  template <class Device>
  Status Run(Device& device, void* const* inputs, void* const* outputs) const {
    Args args = args_;
    for (Tensor& tensor : args.in) tensor.data = *inputs++;
    for (Tensor& tensor : args.out) tensor.data = *outputs++;
    Status status;
    try {
      status = op_->Run(device, args);
    } catch (const std::exception& error) {
      status = Internal(error.what());
    }
    return status.ok() ? status
                       : Status(status.code(), Concat(op_->spec().id.name, ": ", status.message()));
  }

 private:
  std::unique_ptr<Op> op_;
  Args args_;
};

}  // namespace tftrt
