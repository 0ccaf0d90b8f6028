// Conversions between TensorFlow's types and the core's.
#pragma once

#include "absl/status/status.h"
#include "cc/core/op.h"
#include "tensorflow/core/framework/node_def_util.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace tftrt::tf {

using namespace ::tensorflow;
using TfTensor = ::tensorflow::Tensor;

// Whether it is a TensorFlow op too, and not only a plugin.
inline bool HasNodes(const OpSpec& spec) { return !spec.open || spec.has_meaning; }

// The attribute that names the function of an op with `has_meaning`.
inline constexpr char kMeaning[] = "meaning";

// Adds the op's name to a failure.
absl::Status ToTf(const OpSpec& spec, const tftrt::Status& status);

DataType ToTf(DType type);
std::optional<DType> ToCore(DataType type);

// A float attribute is only a float32. A Scalar that needs more is given as decimal text, in a
// second attribute with this suffix.
inline constexpr char kExactSuffix[] = "_exact";

// Nothing for a kind of attribute that has no Value. Types become their names.
std::optional<Value> ToValue(const AttrValue& attr);

// A node's attributes and types, for Op::Create.
Values ValuesOf(const OpSpec& spec, const AttrSlice& attrs);
Values ValuesOf(const OpSpec& spec,
                const std::function<const AttrValue*(const std::string&)>& find);

// The op of a node. An open op's ports must have the node's types.
absl::Status CreateOp(const OpSpec& spec,
                      const std::function<const AttrValue*(const std::string&)>& find,
                      std::unique_ptr<Op>& op);
absl::Status CreateOp(const OpSpec& spec, const AttrSlice& attrs, std::unique_ptr<Op>& op);

// The cudaStream_t of a GPU kernel.
void* StreamOf(OpKernelContext* context);

}  // namespace tftrt::tf
