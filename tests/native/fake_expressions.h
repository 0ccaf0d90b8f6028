// A stand-in for TensorRT's expression builder, which exists only inside a GPU build. It has the
// layout that tftrt::trt::Method expects, and evaluates each expression as it is made.
#pragma once

#include <algorithm>
#include <cmath>
#include <deque>
#include <vector>

#include "cc/tensorrt/abi.h"

namespace tftrt::trt {

class FakeExpressions {
 public:
  IExprBuilder& builder() { return *reinterpret_cast<IExprBuilder*>(&handle_); }

  // A negative size -n is one that TensorRT learns at run time, and which then is n.
  DimsExprs Shape(const std::vector<int32_t>& sizes) {
    DimsExprs shape{};
    for (int32_t size : sizes) shape.d[shape.nbDims++] = Add(std::abs(size), size >= 0);
    return shape;
  }

  // The inverse of Shape.
  static std::vector<double> Sizes(const DimsExprs& shape) {
    std::vector<double> sizes;
    for (int d = 0; d < shape.nbDims; ++d) {
      const Node& node = NodeOf(shape.d[d]);
      sizes.push_back(node.constant ? node.value : -node.value);
    }
    return sizes;
  }

 private:
  struct Handle {
    void* vtable;
    void* implementation;
  };

  struct NodeMethods {
    void* destructors[2];
    bool (*is_constant)(void*);
    int32_t (*constant_value)(void*);
  };
  struct Node {
    const NodeMethods* methods;
    double value;  // It cannot overflow.
    bool constant;
    Handle handle;
  };

  struct Methods {
    void* destructors[2];
    Expr (*constant)(void*, int32_t);
    Expr (*operation)(void*, DimensionOperation, Expr, Expr);
  };

  static const Node& NodeOf(Expr expr) {
    return *static_cast<const Node*>(reinterpret_cast<const Handle*>(expr)->implementation);
  }

  static double Evaluate(DimensionOperation op, double a, double b) {
    if (op == DimensionOperation::kSUM) return a + b;
    if (op == DimensionOperation::kSUB) return a - b;
    if (op == DimensionOperation::kPROD) return a * b;
    if (op == DimensionOperation::kFLOOR_DIV) return b == 0 ? 0 : std::floor(a / b);
    return op == DimensionOperation::kMIN ? std::min(a, b) : std::max(a, b);
  }

  Expr Add(double value, bool constant) {
    static constexpr NodeMethods kMethods{
        {},
        [](void* self) { return static_cast<Node*>(self)->constant; },
        [](void* self) { return static_cast<int32_t>(static_cast<Node*>(self)->value); }};
    Node& node = nodes_.emplace_back(Node{&kMethods, value, constant, {}});
    node.handle.implementation = &node;
    return reinterpret_cast<Expr>(&node.handle);
  }

  static const Methods* OwnMethods() {
    static constexpr Methods kMethods{
        {},
        [](void* self, int32_t value) {
          return static_cast<FakeExpressions*>(self)->Add(value, true);
        },
        [](void* self, DimensionOperation op, Expr left, Expr right) {
          const Node &a = NodeOf(left), &b = NodeOf(right);
          return static_cast<FakeExpressions*>(self)->Add(Evaluate(op, a.value, b.value),
                                                          a.constant && b.constant);
        }};
    return &kMethods;
  }

  [[maybe_unused]] const Methods* methods_ = OwnMethods();  // First, as a vtable pointer is.
  Handle handle_{nullptr, this};
  std::deque<Node> nodes_;
};

}  // namespace tftrt::trt
