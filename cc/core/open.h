// The base of an open op: one whose attributes decide its ports, so that one name in the registry
// serves ops that are defined at run time.
#pragma once

#include <deque>

#include "cc/core/op.h"

namespace tftrt {

class OpenOp : public Op {
 public:
  // What to give RegisterOp, for a subclass that is constructed from it.
  template <class Self>
  static const OpSpec& Spec(OpId id, bool has_meaning) {
    auto make = [](const OpSpec& spec) -> std::unique_ptr<Op> {
      return std::make_unique<Self>(spec);
    };
    static const auto* spec = new OpSpec{
        id, {}, {}, Layout::kLinear, Precision::kExact, TFTRT_WITH_CUDA, make, true, has_meaning};
    return *spec;
  }

  explicit OpenOp(const OpSpec& spec)
      : Op(own_),
        own_{spec.id,
             {},
             {},
             spec.layout,
             spec.precision,
             spec.has_gpu_kernel,
             spec.make,
             true,
             spec.has_meaning},
        registered_(spec) {}

  const OpSpec& registered() const final { return registered_; }

 protected:
  // For Open(). Ports of one type share a type variable.
  Status AddInput(std::string name, DType type, int rank = kAnyRank) {
    return Add(own_.inputs, std::move(name), type, rank);
  }
  Status AddOutput(std::string name, DType type, int rank = kAnyRank) {
    return Add(own_.outputs, std::move(name), type, rank);
  }

  // Lets an engine give all the ports of `type` the type `other`.
  void Allow(DType type, DType other) {
    for (auto* ports : {&own_.inputs, &own_.outputs}) {
      for (Port& port : *ports) {
        if (port.type.first == type) port.type.mask |= 1u << int(other);
      }
    }
    if (other == DType::kFloat16) own_.precision = Precision::kHalf;
  }

  void SetLayout(Layout layout) { own_.layout = layout; }

 private:
  Status CheckAttributes() const final { return Ok(); }

  Status Add(std::vector<Port>& ports, std::string name, DType type, int rank) {
    if (ports.size() == kMaxPorts) {
      return Invalid("an op has at most ", kMaxPorts, " inputs and ", kMaxPorts, " outputs");
    }
    TypeVar var(Name(type), TypeList<float>{});
    var.mask = 1u << int(type);
    var.first = type;
    ports.push_back({names_.emplace_back(std::move(name)).c_str(), var, rank});
    return Ok();
  }

  OpSpec own_;
  const OpSpec& registered_;
  std::deque<std::string> names_;
};

}  // namespace tftrt
