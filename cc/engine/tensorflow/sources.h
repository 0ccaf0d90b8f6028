// What an engine is made from: its file's path, and then the handles of its variables.
#pragma once

#include "tensorflow/core/framework/op_kernel.h"

namespace tftrt::tf {

using Sources = std::vector<const tensorflow::Tensor*>;

// Input 0, and the inputs from `first_variable` on.
Sources SourcesIn(const tensorflow::OpKernelContext& context, int first_variable);

// What TftrtBindSources was given under this name. Null once its handle and every user are gone.
std::shared_ptr<const Sources> FindBound(const std::string& name);

}  // namespace tftrt::tf
