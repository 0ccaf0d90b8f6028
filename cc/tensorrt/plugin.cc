#include "cc/tensorrt/plugin.h"

#include "cc/core/log.h"
#include "cc/core/serialize.h"
#include "cc/tensorrt/formats.h"

namespace tftrt::trt {
namespace {

using Ports = SmallVector<PluginTensorDesc, 2 * kMaxPorts>;

std::atomic<bool (*)()> determinism_query{nullptr};
thread_local std::vector<const OpSpec*>* listed_runs = nullptr;
thread_local ParsedPlugins* parsed = nullptr;

// Every plugin holds this, so its use count shows a leak.
const std::shared_ptr<char>& LifeToken() {
  static const auto* token = new auto(std::make_shared<char>());
  return *token;
}

Ports JoinPorts(const OpSpec& spec, const PluginTensorDesc* in, const PluginTensorDesc* out) {
  Ports ports;
  for (size_t i = 0; i < spec.inputs.size(); ++i) ports.push_back(in[i]);
  for (size_t i = 0; i < spec.outputs.size(); ++i) ports.push_back(out[i]);
  return ports;
}

// What the two flavours share. `Self` is the flavour and `Interface` its base in TensorRT.
template <class Self, class Interface, PluginVersion kFlavour>
class Plugin : public Interface {
 public:
  Plugin(std::unique_ptr<Op> op, PluginOptions options)
      : options_(std::move(options)), version_(std::to_string(op->spec().id.version)) {
    Adopt(std::move(op));
  }

  int32_t getTensorRTVersion() const noexcept override {
    return static_cast<int32_t>(kFlavour) << 24 | kAbiVersion;
  }
  const char* getPluginType() const noexcept override { return spec().id.name; }
  const char* getPluginVersion() const noexcept override { return version_.c_str(); }
  int32_t getNbOutputs() const noexcept override { return spec().outputs.size(); }
  void setPluginNamespace(const char* name) noexcept override { namespace_ = name ? name : ""; }
  const char* getPluginNamespace() const noexcept override { return namespace_.c_str(); }
  IPluginV2* clone() const noexcept override { return new Self(static_cast<const Self&>(*this)); }
  void destroy() noexcept override {
    if (parsed) {
      for (PluginPtr& kept : parsed->kept) {
        if (kept.get() == this) kept.release();
      }
    }
    delete this;
  }

  size_t getSerializationSize() const noexcept override { return Serialized().size(); }
  void serialize(void* buffer) const noexcept override {
    const std::string bytes = Serialized();
    memcpy(buffer, bytes.data(), bytes.size());
  }

  // A plugin made from fields first learns its types here, while the network is being defined.
  DataType getOutputDataType(int32_t index, const DataType* types,
                             int32_t count) const noexcept override {
    Values values = op_->values();
    const size_t before = values.size();
    for (int i = 0; i < std::min<int>(count, spec().inputs.size()); ++i) {
      const std::optional<DType> type = FromTensorRT(types[i]);
      values.emplace(spec().inputs[i].type.name, type ? Name(*type) : "a type no plugin takes");
    }
    if (values.size() > before && !spec().open) {
      std::unique_ptr<Op> typed;
      rejected_ = !Succeeds([&] { return Op::Create(spec(), values, typed); });
      if (typed) Adopt(std::move(typed));
    }
    const Port& port = spec().outputs[index];
    for (int i = 0; i < count && i < static_cast<int>(spec().inputs.size()); ++i) {
      if (std::string_view(spec().inputs[i].type.name) == port.type.name) return types[i];
    }
    return CarrierOf(op_->TypeOf(port).value_or(port.type.first)).value_or(DataType::kINT32);
  }

 protected:
  const OpSpec& spec() const { return op_->spec(); }

  // No exception may cross into TensorRT, and it takes no message, so failures go to the log.
  template <class Body>
  bool Succeeds(Body&& body) const noexcept {
    Status status;
    try {
      status = body();
    } catch (const std::exception& error) {
      status = Internal(error.what());
    }
    if (!status.ok()) LogError(spec().id.name, status);
    return status.ok();
  }

  bool Accepts(int position, const PluginTensorDesc* ports, int inputs, int outputs) const {
    return !rejected_ && inputs == static_cast<int>(spec().inputs.size()) &&
           outputs == this->getNbOutputs() && Supports(*op_, position, ports);
  }

  size_t WorkspaceFor(const Ports& ports, int batch) const noexcept {
    size_t bytes = 0;
    Succeeds([&] {
      Args args;
      TFTRT_TRY(Describe(ports, batch, args));
      bytes = OpFor(ports).Workspace(args);
      return Ok();
    });
    return bytes;
  }

  // A failure makes TF-TRT run the segment in TensorFlow, which then raises the real error.
  int32_t Enqueue(const Ports& ports, int batch, const void* const* inputs, void* const* outputs,
                  void* workspace, void* stream) const noexcept {
    return !Succeeds([&] {
      Args args;
      TFTRT_TRY(Describe(ports, batch, args));
      const Op& op = OpFor(ports);
      TFTRT_TRY(CheckShapes(op, args));
      TFTRT_TRY(CheckDeterminism(op, args));
      Gpu gpu{stream, Arena(workspace)};
      for (Tensor& tensor : args.in) tensor.data = const_cast<void*>(*inputs++);
      for (Tensor& tensor : args.out) {
        tensor.data = *outputs++;
        if (options_.zero_outputs) TFTRT_TRY(FillOnGpu(gpu, tensor.data, 0, tensor.bytes()));
      }
      TFTRT_TRY(op.Run(gpu, args));
      if (listed_runs) {
        listed_runs->push_back(&op.registered());
      } else {
        op.registered().plugin_runs.fetch_add(1, std::memory_order_relaxed);
      }
      return Ok();
    });
  }

  bool HidesBatch(int position) const {
    const Ints& unbatched = options_.unbatched;
    return options_.implicit_batch && !std::count(unbatched.begin(), unbatched.end(), position);
  }

  mutable std::shared_ptr<const Op> op_;  // Clones share it; it is replaced, never changed.
  PluginOptions options_;

 private:
  void Adopt(std::unique_ptr<Op> op) const {
    op_ = std::move(op);
    std::unique_ptr<Op> channels_last;
    if (spec().layout == Layout::kImage &&
        WithFormat(*op_, DataFormat::kNHWC, channels_last).ok()) {
      channels_last_ = std::move(channels_last);
    }
  }

  // TensorRT calls an image NCHW whatever its order in memory.
  bool IsChannelsLast(const Ports& ports) const {
    return channels_last_ && ports[0].format != TensorFormat::kLINEAR;
  }
  const Op& OpFor(const Ports& ports) const {
    return IsChannelsLast(ports) ? *channels_last_ : *op_;
  }

  Status Describe(const Ports& ports, int batch, Args& args) const {
    const int inputs = spec().inputs.size();
    if (ports.size() != inputs + this->getNbOutputs()) return Internal("it was never configured");
    args.deterministic = options_.deterministic;
    for (int i = 0; i < ports.size(); ++i) {
      const std::optional<DType> type = FromTensorRT(ports[i].type);
      if (!type) return Unsupported("port ", i, " has a type that no plugin takes");
      Tensor tensor{nullptr, *type, {}, ports[i].scale};
      Extents& shape = tensor.shape;
      if (HidesBatch(i)) shape.push_back(batch);
      for (int d = 0; d < ports[i].dims.nbDims; ++d) shape.push_back(ports[i].dims.d[d]);
      if (IsChannelsLast(ports)) shape = {shape[0], shape[2], shape[3], shape[1]};
      (i < inputs ? args.in : args.out).push_back(tensor);
    }
    return Ok();
  }

  // Dynamic shapes can break the op's rules only now. An empty output may have a stand-in.
  static Status CheckShapes(const Op& op, Args& args) {
    Shapes in, out;
    for (const Tensor& tensor : args.in) in.push_back(ToShape(tensor.shape));
    TFTRT_TRY(op.Infer(in, out));
    for (int i = 0; i < out.size(); ++i) {
      Extents wanted;
      for (const Dim& dim : out[i]) wanted.push_back(dim.value());
      if (Volume(wanted) > 0 && Volume(wanted) != args.out[i].size()) {
        return Internal("output ", i, " has the shape ", args.out[i].shape, ", not ", wanted);
      }
      args.out[i].shape = wanted;
    }
    return Ok();
  }

  static Status CheckDeterminism(const Op& op, Args& args) {
    const auto query = determinism_query.load(std::memory_order_relaxed);
    if (args.deterministic || !query || !query()) return Ok();
    const size_t reserved = op.Workspace(args);
    args.deterministic = true;
    if (op.Workspace(args) <= reserved) return Ok();
    return Unsupported("op determinism is on, and this engine was built with it off. ",
                       "Convert again after enable_op_determinism()");
  }

  std::string Serialized() const {
    Values values = op_->values();
    PluginOptions options = options_;
    const Fields fields = options.fields();
    for (const Field& field : fields.list()) values[field.name] = field.get();
    return Serialize(spec().id.name, values);
  }

  mutable std::shared_ptr<const Op> channels_last_;
  mutable bool rejected_ = false;
  std::string version_, namespace_;
  std::shared_ptr<char> alive_ = LifeToken();
};

class Expressions final : public DimAlgebra {
 public:
  explicit Expressions(IExprBuilder& builder) : builder_(&builder) {}

  const void* Constant(int64_t value) override {
    overflowed |= value < INT32_MIN || value > INT32_MAX;
    return MakeConstant(builder_, static_cast<int32_t>(value));
  }
  const void* Apply(DimOp op, const void* a, const void* b) override {
    using Trt = DimensionOperation;
    constexpr Trt kOps[] = {Trt::kSUM,       Trt::kSUB, Trt::kPROD,
                            Trt::kFLOOR_DIV, Trt::kMIN, Trt::kMAX};
    return MakeOperation(builder_, kOps[static_cast<int>(op)], Expr(a), Expr(b));
  }

  Dim ToDim(Expr expr) {
    return IsConstant(expr) ? Dim(ConstantValue(expr)) : Dim::Symbol(expr, this);
  }
  Expr ToExpr(const Dim& dim) { return Expr(dim.known() ? Constant(dim.value()) : dim.symbol()); }

  bool overflowed = false;

 private:
  IExprBuilder* builder_;
};

class DynamicPlugin final
    : public Plugin<DynamicPlugin, IPluginV2DynamicExt, PluginVersion::kV2_DYNAMICEXT> {
 public:
  using Plugin::Plugin;

  DimsExprs getOutputDimensions(int32_t index, const DimsExprs* inputs, int32_t count,
                                IExprBuilder& builder) noexcept override {
    DimsExprs result{};
    const bool ok = Succeeds([&] {
      Expressions algebra(builder);
      Shapes in, out;
      for (int i = 0; i < count; ++i) {
        Shape shape;
        for (int d = 0; d < inputs[i].nbDims; ++d) shape.push_back(algebra.ToDim(inputs[i].d[d]));
        in.push_back(shape);
      }
      TFTRT_TRY(op_->Infer(in, out));
      for (const Dim& dim : out[index]) {
        if (!(result.d[result.nbDims++] = algebra.ToExpr(dim))) {
          return Invalid("output ", index, " has a size that no input's shape decides");
        }
      }
      return algebra.overflowed ? Invalid("output ", index, " is too large for TensorRT") : Ok();
    });
    return ok ? result : DimsExprs{-1, {}};
  }

  bool supportsFormatCombination(int32_t position, const PluginTensorDesc* ports, int32_t inputs,
                                 int32_t outputs) noexcept override {
    return Accepts(position, ports, inputs, outputs);
  }

  size_t getWorkspaceSize(const PluginTensorDesc* in, int32_t, const PluginTensorDesc* out,
                          int32_t) const noexcept override {
    return WorkspaceFor(JoinPorts(spec(), in, out), 0);
  }

  int32_t enqueue(const PluginTensorDesc* in, const PluginTensorDesc* out,
                  const void* const* inputs, void* const* outputs, void* workspace,
                  CUstream_st* stream) noexcept override {
    return Enqueue(JoinPorts(spec(), in, out), 0, inputs, outputs, workspace, stream);
  }
};

// TensorRT hides axis 0 from this flavour. It is put back, so the op sees TensorFlow's shapes.
class ImplicitBatchPlugin final
    : public Plugin<ImplicitBatchPlugin, IPluginV2IOExt, PluginVersion::kV2_IOEXT> {
 public:
  using Plugin::Plugin;

  Dims getOutputDimensions(int32_t index, const Dims* inputs, int32_t count) noexcept override {
    Dims result{};
    const bool ok = Succeeds([&] {
      const Dim batch = Dim::Symbol(this);
      Shapes in, out;
      for (int i = 0; i < count; ++i) {
        Shape shape;
        if (HidesBatch(i)) shape.push_back(batch);
        for (int d = 0; d < inputs[i].nbDims; ++d) shape.push_back(inputs[i].d[d]);
        in.push_back(shape);
      }
      TFTRT_TRY(CheckImplicitBatch(*op_, in, batch, out));
      if (Volume(out[index]).Is(0)) out[index] = {batch, 1};  // This mode has no empty tensors.
      for (int d = 1; d < out[index].size(); ++d) {
        const Dim dim = out[index][d];
        if (!dim.known() || dim.value() > INT32_MAX)
          return Invalid("output ", index, " has no size");
        result.d[result.nbDims++] = static_cast<int32_t>(dim.value());
      }
      return Ok();
    });
    return ok ? result : Dims{-1, {}};
  }

  bool canBroadcastInputAcrossBatch(int32_t input) const noexcept override {
    return !HidesBatch(input);
  }

  bool supportsFormatCombination(int32_t position, const PluginTensorDesc* ports, int32_t inputs,
                                 int32_t outputs) const noexcept override {
    return Accepts(position, ports, inputs, outputs);
  }

  // Only the builder calls this, so what it says is stored with the plugin.
  void configurePlugin(const PluginTensorDesc* in, int32_t, const PluginTensorDesc* out,
                       int32_t) noexcept override {
    options_.ports.clear();
    for (const PluginTensorDesc& port : JoinPorts(spec(), in, out)) {
      options_.ports.insert(options_.ports.end(), {int64_t(port.type), int64_t(port.format),
                                                   BitCast<int32_t>(port.scale), port.dims.nbDims});
      options_.ports.insert(options_.ports.end(), port.dims.d, port.dims.d + port.dims.nbDims);
    }
    Succeeds([&] { return Restore(); });
  }

  Status Restore() {
    ports_ = {};
    const Ints& items = options_.ports;
    for (size_t at = 0; at < items.size();) {
      const int64_t rank = at + 4 <= items.size() ? items[at + 3] : -1;
      if (rank < 0 || rank > Dims::MAX_DIMS || at + 4 + rank > items.size()) {
        return Invalid("_ports is malformed");
      }
      PluginTensorDesc port{{int32_t(rank), {}},
                            DataType(items[at]),
                            TensorFormat(items[at + 1]),
                            BitCast<float>(int32_t(items[at + 2]))};
      std::copy_n(items.begin() + at + 4, rank, port.dims.d);
      if (std::any_of(port.dims.d, port.dims.d + rank, [](int32_t d) { return d < 0; })) {
        return Invalid("_ports has a negative size");
      }
      ports_.push_back(port);
      at += 4 + rank;
    }
    if (ports_.empty()) return Ok();
    bool ok = ports_.size() == static_cast<int>(spec().inputs.size() + spec().outputs.size());
    for (int i = 0; ok && i < ports_.size(); ++i) ok = Supports(*op_, i, ports_.begin());
    return ok ? Ok() : Invalid("_ports does not suit the op");
  }

  size_t getWorkspaceSize(int32_t max_batch) const noexcept override {
    return WorkspaceFor(ports_, max_batch);
  }

  int32_t enqueue(int32_t batch, const void* const* inputs, void* const* outputs, void* workspace,
                  CUstream_st* stream) noexcept override {
    return Enqueue(ports_, batch, inputs, outputs, workspace, stream);
  }

 private:
  Ports ports_;
};

}  // namespace

Fields PluginOptions::fields() {
  Fields field;
  field("_implicit_batch", implicit_batch);
  field("_unbatched", unbatched, Between{0, kMaxPorts - 1});
  field("_ports", ports, Between{INT32_MIN, INT32_MAX});
  field("_deterministic", deterministic);
  field("_zero_outputs", zero_outputs);
  return field;
}

Status CheckImplicitBatch(const Op& op, const Shapes& in, const Dim& batch, Shapes& out) {
  TFTRT_TRY(op.Infer(in, out));
  auto batched = [&](const Shape& shape) {
    return Volume(shape).Is(0) || (!shape.empty() && shape[0].symbol() == batch.symbol());
  };
  if (op.KeepsBatchApart(in) && std::all_of(out.begin(), out.end(), batched)) return Ok();
  return Unsupported("it works across axis 0, or gives a result without it, and implicit-batch ",
                     "mode hides that axis. Convert with use_dynamic_shape=True");
}

Status MakePlugin(std::unique_ptr<Op> op, PluginOptions options, PluginPtr& plugin) {
  TFTRT_TRY(op->FitsEngine());
  if (!options.implicit_batch) {
    plugin.reset(new DynamicPlugin(std::move(op), std::move(options)));
    return Ok();
  }
  auto made = std::make_unique<ImplicitBatchPlugin>(std::move(op), std::move(options));
  TFTRT_TRY(made->Restore());
  plugin.reset(made.release());
  return Ok();
}

Status MakePlugin(const OpSpec& spec, Values values, PluginPtr& plugin) {
  PluginOptions options;
  TFTRT_TRY(Extract(options.fields(), values));
  std::unique_ptr<Op> op;
  TFTRT_TRY(Op::Create(spec, std::move(values), op));
  if (!parsed) return MakePlugin(std::move(op), std::move(options), plugin);
  options.deterministic |= parsed->deterministic;
  options.zero_outputs |= parsed->zero_outputs;
  TFTRT_TRY(MakePlugin(std::move(op), std::move(options), plugin));
  parsed->kept.emplace_back(plugin.get());
  ++parsed->count;
  return Ok();
}

void ParsedPlugins::Watch(const std::function<void()>& parse) {
  const std::unique_ptr<ParsedPlugins, void (*)(ParsedPlugins*)> watching(
      parsed = this, [](ParsedPlugins*) { parsed = nullptr; });
  parse();
}

ListPluginRuns::ListPluginRuns(std::vector<const OpSpec*>& list) { listed_runs = &list; }
ListPluginRuns::~ListPluginRuns() { listed_runs = nullptr; }

void SetDeterminismQuery(bool (*query)()) { determinism_query = query; }

TFTRT_C_API int tftrt_live_plugins() { return LifeToken().use_count() - 1; }

}  // namespace tftrt::trt
