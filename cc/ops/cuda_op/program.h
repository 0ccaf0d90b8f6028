// The stored form of an op that was defined in Python. docs/formats.md describes the text.
#pragma once

#include <variant>

#include "cc/core/dtype.h"
#include "cc/core/shape_rule.h"

namespace tftrt::cuda_op {

inline constexpr int kMaxArguments = 64, kMaxWorkspaces = 16;

struct Argument {
  enum class Kind { kInput, kOutput, kWorkspace, kInt32, kInt64 };

  Kind kind = Kind::kInt64;
  int index = 0;  // Of the tensor or the workspace.
  Formula value;  // The number, or a pointer's offset in bytes.
};

// Sets bytes of an output or a workspace.
struct Fill {
  Argument target;
  Formula count;
  uint8_t byte = 0;
};

struct Launch {
  static constexpr int kSizes = 7;  // The grid, the block, and the bytes of shared memory.

  std::string entry;
  Formula sizes[kSizes];
  std::vector<Argument> arguments;
};

// The work for one type of the first input. The ports that were declared with that input's type
// all follow it.
struct Variant {
  DType type = DType::kFloat32;
  std::vector<Formula> workspaces;  // In bytes.
  std::vector<std::variant<Fill, Launch>> steps;
  std::string ptx;
};

struct Program {
  struct Port {
    std::string name;
    DType type = DType::kFloat32;
    int rank = 0;
  };

  // Safe on any text. Every index in the result is in range.
  static Status Parse(std::string_view text, Program& program);

  std::string name;
  bool elementwise = false;
  std::vector<Port> inputs, outputs;
  ShapeRule rule;
  std::vector<Variant> variants;  // The first is for the declared types.
};

}  // namespace tftrt::cuda_op
