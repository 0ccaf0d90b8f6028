// Every op that tftrt_ops.cuda_op defines is this one, with a program as its attribute.
#include "cc/core/open.h"
#include "cc/core/registry.h"
#include "cc/ops/cuda_op/driver.h"
#include "cc/ops/cuda_op/program.h"

namespace tftrt::cuda_op {
namespace {

constexpr int64_t kMaxWorkspaceBytes = int64_t{1} << 48;

struct Buffer {
  uintptr_t address = 0;
  int64_t bytes = 0;
};

// One call: its shapes, and its memory.
class Frame {
 public:
  explicit Frame(const Args& args) : args_(args) {
    for (const Tensor& tensor : args.in) shapes_.push_back(ToShape(tensor.shape));
  }

  Status Evaluate(const Formula& formula, const char* what, int64_t low, int64_t high,
                  int64_t& result) const {
    Dim size;
    TFTRT_TRY(formula.Evaluate(shapes_, size));
    result = size.value();
    if (result >= low && result <= high) return Ok();
    return Invalid(what, " is ", result, " for the shapes ", shapes_, ", and must be from ", low,
                   " to ", high);
  }

  Status TakeWorkspaces(const Variant& variant, Arena& arena) {
    for (const Formula& formula : variant.workspaces) {
      int64_t bytes;
      TFTRT_TRY(Evaluate(formula, "a workspace's size", 0, kMaxWorkspaceBytes, bytes));
      workspaces_.push_back({uintptr_t(arena.Take<char>(bytes)), bytes});
    }
    return Ok();
  }

  // From where it points to the end of that memory.
  Status BufferOf(const Argument& pointer, Buffer& buffer) const {
    if (pointer.kind == Argument::Kind::kWorkspace) {
      buffer = workspaces_[pointer.index];
    } else {
      const Tensor& tensor =
          (pointer.kind == Argument::Kind::kInput ? args_.in : args_.out)[pointer.index];
      buffer = {uintptr_t(tensor.data), int64_t(tensor.bytes())};
    }
    int64_t offset;
    TFTRT_TRY(Evaluate(pointer.value, "an offset", 0, buffer.bytes, offset));
    buffer = {buffer.address + offset, buffer.bytes - offset};
    return Ok();
  }

  // A parameter of fewer than 8 bytes reads the low ones.
  Status ValueOf(const Argument& argument, int64_t& value) const {
    if (argument.kind == Argument::Kind::kInt32) {
      return Evaluate(argument.value, "a 32-bit argument", INT32_MIN, INT32_MAX, value);
    }
    if (argument.kind == Argument::Kind::kInt64) {
      return Evaluate(argument.value, "an argument", INT64_MIN, INT64_MAX, value);
    }
    Buffer buffer;
    TFTRT_TRY(BufferOf(argument, buffer));
    value = buffer.address;
    return Ok();
  }

 private:
  const Args& args_;
  Shapes shapes_;
  SmallVector<Buffer, kMaxWorkspaces> workspaces_;
};

Status Start(const Fill& fill, const Frame& frame, Gpu& gpu) {
  Buffer buffer;
  int64_t count;
  TFTRT_TRY(frame.BufferOf(fill.target, buffer));
  TFTRT_TRY(frame.Evaluate(fill.count, "the size of a fill", 0, buffer.bytes, count));
  return FillOnGpu(gpu, reinterpret_cast<void*>(buffer.address), fill.byte, count);
}

Status Start(const Launch& launch, const std::string& ptx, const Frame& frame, PtxKernel& kernel,
             Gpu& gpu) {
  constexpr std::pair<const char*, int64_t> kLimits[Launch::kSizes] = {
      {"grid x", INT32_MAX}, {"grid y", 65535}, {"grid z", 65535},  {"block x", 1024},
      {"block y", 1024},     {"block z", 64},   {"shared", 1 << 20}};
  unsigned sizes[Launch::kSizes];
  for (int i = 0; i < Launch::kSizes; ++i) {
    int64_t size;
    TFTRT_TRY(frame.Evaluate(launch.sizes[i], kLimits[i].first, 0, kLimits[i].second, size));
    if (size == 0 && i < Launch::kSizes - 1) return Ok();  // There are no threads.
    sizes[i] = size;
  }
  // All are valid, in case the kernel takes more than the launch names.
  int64_t values[kMaxArguments] = {};
  void* parameters[kMaxArguments];
  for (size_t i = 0; i < kMaxArguments; ++i) {
    if (i < launch.arguments.size()) TFTRT_TRY(frame.ValueOf(launch.arguments[i], values[i]));
    parameters[i] = &values[i];
  }
  const Status status = kernel.Launch(ptx, launch.entry, sizes, parameters, gpu.stream);
  if (status.ok()) return status;
  return {status.code(), Concat("launching ", launch.entry, " with the grid ",
                                Extents{sizes[0], sizes[1], sizes[2]}, ", the block ",
                                Extents{sizes[3], sizes[4], sizes[5]}, " and ", sizes[6],
                                " shared bytes: ", status.message())};
}

class CudaOp final : public OpenOp {
 public:
  using OpenOp::OpenOp;

  Fields fields() override {
    Fields field;
    field("program", text_);
    return field;
  }
  Status FitsEngine() const override { return Ok(); }
  bool KeepsBatchApart(const Shapes&) const override { return program_.elementwise; }

  // Run reports a size that cannot be had.
  size_t Workspace(const Args& args) const override {
    Arena arena;
    (void)Frame(args).TakeWorkspaces(program_.variants[VariantFor(args)], arena);
    return arena.bytes();
  }

  Status Run(Cpu&, const Args&) const override {
    return Named(Unsupported("on a CPU it runs only in TensorFlow"));
  }
  Status Run(Gpu& gpu, const Args& args) const override { return Named(RunSteps(gpu, args)); }

 private:
  Status Open() override {
    TFTRT_TRY(Program::Parse(text_, program_));
    for (const Program::Port& port : program_.inputs) {
      TFTRT_TRY(AddInput(port.name, port.type, port.rank));
    }
    for (const Program::Port& port : program_.outputs) {
      TFTRT_TRY(AddOutput(port.name, port.type, port.rank));
    }
    for (const Variant& variant : program_.variants) {
      if (variant.type != program_.inputs[0].type) Allow(program_.inputs[0].type, variant.type);
      kernels_.emplace_back(variant.steps.size());
    }
    if (program_.elementwise) SetLayout(Layout::kElementwise);
    return Ok();
  }

  Status InferUnchecked(const Shapes& in, Shapes& out) const override {
    return Named(program_.rule.Infer(in, out));
  }

  Status Named(const Status& status) const {
    return status.ok() ? status : Status(status.code(), program_.name + ": " + status.message());
  }

  size_t VariantFor(const Args& args) const {
    return program_.variants.size() > 1 && args.in[0].dtype == program_.variants[1].type;
  }

  Status RunSteps(Gpu& gpu, const Args& args) const {
    const size_t chosen = VariantFor(args);
    const Variant& variant = program_.variants[chosen];
    Frame frame(args);
    TFTRT_TRY(frame.TakeWorkspaces(variant, gpu.workspace));
    for (size_t i = 0; i < variant.steps.size(); ++i) {
      const auto* launch = std::get_if<Launch>(&variant.steps[i]);
      TFTRT_TRY(launch ? Start(*launch, variant.ptx, frame, kernels_[chosen][i], gpu)
                       : Start(std::get<Fill>(variant.steps[i]), frame, gpu));
    }
    return Ok();
  }

  std::string text_;
  Program program_;
  mutable std::deque<std::vector<PtxKernel>> kernels_;  // By variant and step.
};

[[maybe_unused]] const bool kRegistered =
    RegisterOp(OpenOp::Spec<CudaOp>({"TftrtCudaOp", 1}, /*has_meaning=*/true));

}  // namespace
}  // namespace tftrt::cuda_op
