#include "cc/core/op.h"

namespace tftrt {
namespace {

Status BindType(const TypeVar& var, const Value& value, DType& result) {
  const auto* name = std::get_if<std::string>(&value);
  const std::optional<DType> type = name ? DTypeNamed(*name) : std::nullopt;
  if (type && var.Allows(*type)) {
    result = *type;
    return Ok();
  }
  std::vector<std::string> allowed;
  for (int i = 0; i < kDTypeCount; ++i) {
    if (var.Allows(DType(i))) allowed.push_back(Name(DType(i)));
  }
  return Invalid(var.name, " must be one of ", Join(allowed), ", got ", ToText(value));
}

}  // namespace

std::vector<TypeVar> TypeVars(const OpSpec& spec) {
  std::vector<TypeVar> vars;
  for (const auto* ports : {&spec.inputs, &spec.outputs}) {
    for (const Port& port : *ports) {
      auto same = [&](const TypeVar& var) { return std::string_view(var.name) == port.type.name; };
      if (std::none_of(vars.begin(), vars.end(), same)) vars.push_back(port.type);
    }
  }
  return vars;
}

Status Op::Create(const OpSpec& spec, Values values, std::unique_ptr<Op>& op) {
  std::unique_ptr<Op> made = spec.make(spec);
  for (const TypeVar& var : TypeVars(spec)) {
    if (auto given = values.extract(var.name)) {
      TFTRT_TRY(BindType(var, given.mapped(), made->types_[var.name]));
    }
  }
  const Fields fields = made->fields();
  TFTRT_TRY(Extract(fields, values));
  if (!values.empty()) {
    std::vector<std::string> names;
    for (const Field& field : fields.list()) names.push_back(field.name);
    return Invalid("no attribute is named '", values.begin()->first, "'; there are: ", Join(names));
  }
  for (const Field& field : fields.list()) {
    const auto type = made->types_.find(field.type_var);
    if (type != made->types_.end()) TFTRT_TRY(field.scalar->RoundTo(type->second, field.name));
  }
  TFTRT_TRY(made->Open());
  TFTRT_TRY(made->CheckAttributes());
  op = std::move(made);
  return Ok();
}

std::optional<DType> Op::TypeOf(const Port& port) const {
  if (spec_.open) return port.type.first;
  const auto found = types_.find(port.type.name);
  return found == types_.end() ? std::nullopt : std::optional(found->second);
}

Values Op::values() const {
  Values values;
  for (const auto& [name, type] : types_) values[name] = std::string(Name(type));
  const Fields all = const_cast<Op*>(this)->fields();  // Only the getters are used.
  for (const Field& field : all.list()) values[field.name] = field.get();
  return values;
}

Status Op::Infer(const Shapes& in, Shapes& out) const {
  if (in.size() != static_cast<int>(spec_.inputs.size())) {
    return Invalid("takes ", spec_.inputs.size(), " inputs, got ", in.size());
  }
  for (int i = 0; i < in.size(); ++i) {
    const Port& port = spec_.inputs[i];
    if (in[i].overflowed()) return Invalid(port.name, " must have rank ", kMaxRank, " or less");
    if (port.rank != kAnyRank && in[i].size() != port.rank) {
      return Invalid(port.name, " must have rank ", port.rank, ", got shape ", in[i]);
    }
  }
  out = {};
  TFTRT_TRY(InferUnchecked(in, out));
  if (out.size() != static_cast<int>(spec_.outputs.size())) {
    return Internal("Infer gave ", out.size(), " shapes for ", spec_.outputs.size(), " outputs");
  }
  for (int i = 0; i < out.size(); ++i) {
    const char* name = spec_.outputs[i].name;
    if (out[i].overflowed()) return Invalid(name, " would have a rank above ", kMaxRank);
    for (const Dim& dim : out[i]) {
      if (Exceeds(0, dim)) return Invalid(name, " would have the shape ", out[i]);
    }
    if (Exceeds(Volume(out[i]), int64_t{1} << 56)) {
      return Invalid(name, " would be too large, with the shape ", out[i]);
    }
  }
  return Ok();
}

Status DescribeOutputs(const Op& op, Args& args) {
  Shapes in, out;
  for (int i = 0; i < args.in.size(); ++i) {
    in.push_back(ToShape(args.in[i].shape));
    if (args.in[i].shape.overflowed()) in[i].push_back(0);
  }
  TFTRT_TRY(op.Infer(in, out));
  for (int i = 0; i < out.size(); ++i) {
    const Port& port = op.spec().outputs[i];
    Tensor tensor;
    tensor.dtype = op.TypeOf(port).value_or(port.type.first);
    for (const Dim& dim : out[i]) tensor.shape.push_back(dim.value());
    args.out.push_back(tensor);
  }
  return Ok();
}

DataFormat FormatOf(const Op& op) {
  return ToText(op.values()["data_format"]) == "'NHWC'" ? DataFormat::kNHWC : DataFormat::kNCHW;
}

Status WithFormat(const Op& op, DataFormat format, std::unique_ptr<Op>& result) {
  Values values = op.values();
  values["data_format"].emplace<std::string>(format == DataFormat::kNHWC ? "NHWC" : "NCHW");
  return Op::Create(op.spec(), std::move(values), result);
}

}  // namespace tftrt
