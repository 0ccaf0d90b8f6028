// The header that an op's definition includes. docs/new-op.md describes a definition.
#pragma once

#include <iterator>

#include "cc/core/registry.h"

namespace tftrt {

// A definition derives from this, and hides the members whose defaults do not suit it.
struct Definition {
  static constexpr Layout kLayout = Layout::kLinear;
  static constexpr Precision kPrecision = Precision::kExact;

  void Attributes(Fields&) {}
  Status CheckAttributes() const { return Ok(); }
  Status FitsEngine() const { return Ok(); }
  bool KeepsBatchApart(const Shapes&) const { return false; }

  // Takes from `arena` what Run will take from Gpu::workspace. An engine reserves this once, for
  // its largest shapes, so it must not shrink when a dimension grows.
  void Workspace(Arena&, const Args&) const {}
};

namespace internal {

template <template <class> class Trait, class Def, class = void>
struct Has : std::false_type {};
template <template <class> class Trait, class Def>
struct Has<Trait, Def, std::void_t<Trait<Def>>> : std::true_type {};

template <class Def>
using IdOf = decltype(OpId{Def::kId});
template <class Def>
using PortsOf = decltype(Port{Def::kInputs[0]}, Port{Def::kOutputs[0]});
template <class Def>
using InferOf = decltype(static_cast<Status (Def::*)(const Shapes&, Shapes&) const>(&Def::Infer));
template <class Def>
using CpuRunOf = decltype(static_cast<Status (Def::*)(Cpu&, const Args&) const>(&Def::Run));
template <class Def>
using GpuRunOf = decltype(static_cast<Status (Def::*)(Gpu&, const Args&) const>(&Def::Run));
template <class Def>
using FormatMemberOf = decltype(static_cast<DataFormat Def::*>(&Def::data_format));

// TensorFlow aborts on a name that it does not accept, so names are checked while compiling.
constexpr bool IsName(const char* name, char low, char high, bool capitals) {
  if (*name < low || *name > high) return false;
  for (; *name; ++name) {
    const char c = *name;
    const bool plain = (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '_';
    if (!plain && !(capitals && c >= 'A' && c <= 'Z')) return false;
  }
  return true;
}

template <size_t kCount>
constexpr bool ArePorts(const Port (&ports)[kCount]) {
  for (const Port& port : ports) {
    if (!IsName(port.name, 'a', 'z', false)) return false;
  }
  return kCount <= kMaxPorts;
}

template <class Def>
class Model final : public Op {
 public:
  explicit Model(const OpSpec& spec) : Op(spec) {}

  Fields fields() override {
    Fields fields;
    def_.Attributes(fields);
    return fields;
  }
  Status FitsEngine() const override { return def_.FitsEngine(); }
  bool KeepsBatchApart(const Shapes& in) const override {
    return Def::kLayout == Layout::kElementwise || def_.KeepsBatchApart(in);
  }
  Status Run(Cpu& cpu, const Args& args) const override { return def_.Run(cpu, args); }

#if TFTRT_WITH_CUDA
  static constexpr bool kHasGpuKernel = true;
  size_t Workspace(const Args& args) const override {
    Arena arena;
    def_.Workspace(arena, args);
    return arena.bytes();
  }
  Status Run(Gpu& gpu, const Args& args) const override { return def_.Run(gpu, args); }
#else
  static constexpr bool kHasGpuKernel = false;
  size_t Workspace(const Args&) const override { return 0; }
  Status Run(Gpu&, const Args&) const override { return BuiltWithoutCuda(); }
#endif

 private:
  Status CheckAttributes() const override { return def_.CheckAttributes(); }
  Status InferUnchecked(const Shapes& in, Shapes& out) const override {
    return def_.Infer(in, out);
  }

  Def def_;
};

template <class Def>
bool Register() {
  constexpr bool kBase = std::is_base_of_v<Definition, Def>, kId = Has<IdOf, Def>::value,
                 kPorts = Has<PortsOf, Def>::value, kInfer = Has<InferOf, Def>::value,
                 kCpu = Has<CpuRunOf, Def>::value, kGpu = Has<GpuRunOf, Def>::value;
  static_assert(kBase, "a definition derives from tftrt::Definition");
  static_assert(kId, "a definition needs: static constexpr OpId kId{name, version}");
  static_assert(kPorts, "a definition needs: static constexpr Port kInputs[] and kOutputs[]");
  static_assert(kInfer, "a definition needs: Status Infer(const Shapes& in, Shapes& out) const");
  static_assert(kCpu, "a definition needs: Status Run(Cpu&, const Args&) const");
  static_assert(kGpu, "a definition needs: Status Run(Gpu&, const Args&) const");

  // Going on after a failed check would bury its message under others.
  if constexpr (kBase && kId && kPorts && kInfer && kCpu && kGpu) {
    static_assert(IsName(Def::kId.name, 'A', 'Z', true), "an op's name is in CamelCase");
    static_assert(ArePorts(Def::kInputs) && ArePorts(Def::kOutputs),
                  "an op has at most 8 inputs and 8 outputs, named in snake_case");
    static_assert(Def::kLayout != Layout::kImage || Has<FormatMemberOf, Def>::value,
                  "Layout::kImage needs the attribute: DataFormat data_format");
    static const auto* spec = new OpSpec{Def::kId,
                                         {std::begin(Def::kInputs), std::end(Def::kInputs)},
                                         {std::begin(Def::kOutputs), std::end(Def::kOutputs)},
                                         Def::kLayout,
                                         Def::kPrecision,
                                         Model<Def>::kHasGpuKernel,
                                         [](const OpSpec& self) -> std::unique_ptr<Op> {
                                           return std::make_unique<Model<Def>>(self);
                                         }};
    return RegisterOp(*spec);
  } else {
    return false;
  }
}

}  // namespace internal
}  // namespace tftrt

// Makes the definition a TensorFlow op, a TensorRT plugin and a TF-TRT converter, as each of
// those is loaded. Use it once, in a .cc file.
#define TFTRT_OPS_REGISTER(Def) \
  [[maybe_unused]] static const bool tftrt_registered_##Def = ::tftrt::internal::Register<Def>()
