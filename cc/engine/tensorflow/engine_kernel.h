// What the kernels of TftrtEngine and TftrtBoundEngine share: their ports, and the fallback.
#pragma once

#include "cc/engine/tensorflow/ports.h"
#include "cc/engine/tensorflow/sources.h"
#include "cc/tensorflow/engine_calls.h"
#include "cc/tensorflow/function_runner.h"

namespace tftrt::tf {

class EngineKernel : public tensorflow::AsyncOpKernel {
 public:
  explicit EngineKernel(tensorflow::OpKernelConstruction* context);

 protected:
  Sources SourcesOf(const tensorflow::OpKernelContext& context) const {
    return is_bound_ ? *bound_ : SourcesIn(context, first_variable_);
  }

  // Runs the nodes that the engine stands for.
  void RunFallback(tensorflow::OpKernelContext* context, DoneCallback done);

  std::string engine_name_, fallback_name_;
  EngineCalls* calls_ = nullptr;
  Ports ports_;
  bool is_bound_ = false;  // Every call has the same sources.

 private:
  int first_variable_ = 0;
  std::shared_ptr<const Sources> bound_;
  std::unique_ptr<FunctionRunner> fallback_;
};

}  // namespace tftrt::tf
