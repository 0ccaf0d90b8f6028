// Gives the plugin TftrtHostOp the TensorFlow context that TensorRT cannot pass to it.
#pragma once

#include "cc/tensorflow/bridge.h"

namespace tftrt::tf {

// While one exists, the hosted kernels that this thread reaches run as part of that op.
class Hosting {
 public:
  explicit Hosting(OpKernelContext* context)
      : context(context), outer_(std::exchange(current_, this)) {}
  Hosting(const Hosting&) = delete;
  ~Hosting() { current_ = outer_; }

  static Hosting* Current() { return current_; }

  OpKernelContext* const context;
  // A kernel contradicted its shape rule. A fallback would hide that, so the op raises it.
  absl::Status contradiction;

 private:
  static inline thread_local Hosting* current_ = nullptr;

  Hosting* const outer_;
};

}  // namespace tftrt::tf
