// An op as the adapters see it. define.h derives all of this from a definition.
#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "cc/core/attributes.h"
#include "cc/core/device.h"

namespace tftrt {

// The TensorFlow op and the plugin share the name. The version is the plugin's.
struct OpId {
  const char* name;
  int version;
};

inline constexpr int kAnyRank = -1;

struct Port {
  const char* name;
  TypeVar type;
  int rank = kAnyRank;
};

// The memory layouts that the kernels take. Each one beyond kLinear spares an engine the
// transposes and reformats that would otherwise surround the plugin.
enum class Layout {
  kLinear,
  // All ports have one shape, and output i depends only on element i of each input, so any order
  // of elements will do. The first output may share its memory with an input.
  kElementwise,
  // All ports are 4-D images, laid out as the definition's `data_format` member says.
  kImage,
};

enum class DataFormat { kNCHW, kNHWC };

// How far FP16 and INT8 engines may lower the op's float32 tensors.
enum class Precision {
  kExact,
  kHalf,
  kInt8,  // Half too. The GPU kernel then also takes DType::kInt8, with Tensor::scale.
};

class Op;

struct OpSpec {
  OpId id;
  std::vector<Port> inputs, outputs;
  Layout layout;
  Precision precision;
  bool has_gpu_kernel;
  std::unique_ptr<Op> (*make)(const OpSpec&);

  // The attributes decide the ports, so only the spec of an op that was made has any. See open.h.
  bool open = false;
  // For an open op: in TensorFlow, each node has a function that stands for the CPU kernel.
  bool has_meaning = false;

  // TF-TRT falls back silently. This count of plugin calls shows that it did not.
  mutable std::atomic<int64_t> plugin_runs{0};
};

// The op's distinct type variables, in the order of its ports.
TFTRT_API std::vector<TypeVar> TypeVars(const OpSpec& spec);

// An op with its attributes set. Its const methods may be called from several threads.
class TFTRT_API Op {
 public:
  // `values` holds attributes, and type variables as type names. Those left out keep their
  // defaults, or stay unbound.
  static Status Create(const OpSpec& spec, Values values, std::unique_ptr<Op>& op);

  virtual ~Op() = default;

  const OpSpec& spec() const { return spec_; }
  // The spec in the registry, which lives for good. Only an open op has another of its own.
  virtual const OpSpec& registered() const { return spec_; }
  std::optional<DType> TypeOf(const Port& port) const;

  // What Create needs to make this op again.
  Values values() const;

  // Checks the input shapes and gives the output shapes.
  Status Infer(const Shapes& in, Shapes& out) const;

  virtual Fields fields() = 0;

  // Why the op must stay out of an engine, if it must.
  virtual Status FitsEngine() const = 0;

  // Whether items along axis 0 stay apart, as implicit-batch mode requires.
  virtual bool KeepsBatchApart(const Shapes& in) const = 0;

  // The bytes that Run needs on a GPU. It reads shapes and types, never data.
  virtual size_t Workspace(const Args& args) const = 0;

  // These require shapes that passed Infer.
  virtual Status Run(Cpu& cpu, const Args& args) const = 0;
  virtual Status Run(Gpu& gpu, const Args& args) const = 0;

 protected:
  explicit Op(const OpSpec& spec) : spec_(spec) {}

  // Create calls these in turn, once the attributes are set.
  virtual Status Open() { return Ok(); }
  virtual Status CheckAttributes() const = 0;

  virtual Status InferUnchecked(const Shapes& in, Shapes& out) const = 0;

 private:
  const OpSpec& spec_;
  std::map<std::string, DType> types_;
};

// Infer for concrete inputs: appends the outputs' shapes and types, without memory, to `args`.
TFTRT_API Status DescribeOutputs(const Op& op, Args& args);

// For Layout::kImage: the op's format, and the same op in another format.
TFTRT_API DataFormat FormatOf(const Op& op);
TFTRT_API Status WithFormat(const Op& op, DataFormat format, std::unique_ptr<Op>& result);

inline Status BuiltWithoutCuda() {
  return Unsupported("this build has no CUDA kernels. Reinstall with nvcc on PATH");
}

}  // namespace tftrt
