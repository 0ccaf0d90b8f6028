// A node whose kernel is hosted, as the plugin stores it: attributes and constants, and no edges.
#pragma once

#include "cc/tensorflow/bridge.h"
#include "tensorflow/core/framework/node_properties.h"

namespace tftrt::tf {

using HostedNode = std::shared_ptr<const NodeProperties>;

// From a NodeDef's bytes. It refuses an op that is not loaded, has state or calls a function.
tftrt::Status ReadHostedNode(std::string_view bytes, HostedNode& node);

// The value that the node holds for that input, or null.
const TensorProto* ConstantInput(const NodeDef& node, int input);

}  // namespace tftrt::tf
