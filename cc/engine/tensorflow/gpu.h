// Gives engines TensorFlow's GPU, settings, files and variables. Call these in a GPU kernel.
#pragma once

#include "cc/engine/loader.h"
#include "cc/engine/tensorflow/sources.h"

namespace tftrt::tf {

// It lasts as long as the process, as TensorFlow's streams and allocators do.
tftrt::Status DeviceOf(tensorflow::OpKernelContext* context, engine::Device*& device);

engine::Switches CurrentSwitches();

// Two loads of a model may share an engine. Each load names its functions anew, so the name of the
// fallback tells their nodes apart.
struct Caller {
  std::string fallback;
  std::optional<bool> fast_calls;  // What `load` chose, over what the node says.
  bool general_only = false;       // Its calls pass over specialized engines.
};

// The file and the variables that a kernel was given, and the loader that they lead to. Kernels
// share one if they have the same device, file contents and variables, and the last frees it.
class SharedEngine {
 public:
  // A caller with no choice of its own takes that of another with its name.
  static tftrt::Status Of(tensorflow::OpKernelContext* context, const Sources& sources,
                          Caller caller, std::shared_ptr<const SharedEngine>& shared);

  // Whether these are the same file and variables.
  bool Matches(const Sources& sources) const;

  engine::Outcome Load(tensorflow::OpKernelContext* context, const Sources& sources,
                       engine::Building building, const std::vector<engine::Argument>* call) const;

  engine::Loader& loader() const { return *loader_; }
  const Caller& caller() const { return caller_; }

 private:
  Caller caller_;
  const void* owner_;
  engine::Device* device_;
  std::string path_, header_;
  std::vector<std::string> variables_;
  std::shared_ptr<engine::Loader> loader_;
};

}  // namespace tftrt::tf
