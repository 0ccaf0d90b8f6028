// Any definition as a TensorFlow op, with its shape function.
#include "absl/strings/escaping.h"
#include "cc/core/registry.h"
#include "cc/tensorflow/bridge.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/shape_inference.h"

namespace tftrt::tf {
namespace {

using shape_inference::DimensionHandle;
using shape_inference::InferenceContext;

std::string Quote(const std::string& text) { return "'" + absl::CEscape(text) + "'"; }

std::string TypeAttr(const OpSpec& spec, const TypeVar& var) {
  std::vector<std::string> types;
  for (int i = 0; i < kDTypeCount; ++i) {
    if (var.Allows(DType(i))) types.push_back(DataTypeString(ToTf(DType(i))));
  }
  const bool inferred = std::any_of(spec.inputs.begin(), spec.inputs.end(), [&](const Port& port) {
    return std::string_view(port.type.name) == var.name;
  });
  return Concat(var.name, ": {", Join(types), "}",
                inferred ? "" : " = " + std::string(DataType_Name(ToTf(var.first))));
}

std::string ValueAttr(const Field& field) {
  using Kind = Field::Kind;
  const Value initial = field.get();
  switch (field.kind) {
    case Kind::kBool:
      return std::get<int64_t>(initial) ? "bool = true" : "bool = false";
    case Kind::kInt:
      return "int = " + ToText(initial);
    case Kind::kFloat:
    case Kind::kScalar:
      return "float = " + ToText(initial);
    case Kind::kText:
      return "string = " + Quote(std::get<std::string>(initial));
    case Kind::kInts:
      return "list(int) = " + ToText(initial);
    case Kind::kFloats:
      return "list(float) = " + ToText(initial);
    case Kind::kEnum:
      break;
  }
  std::vector<std::string> choices;
  for (const std::string& choice : field.choices) choices.push_back(Quote(choice));
  return "{" + Join(choices) + "} = " + Quote(std::get<std::string>(initial));
}

// An unknown size that passes through unchanged keeps its identity, which grappler relies on.
absl::Status InferShapes(const OpSpec& registered, InferenceContext* c) {
  std::unique_ptr<Op> op;
  auto find = [c](const std::string& name) { return c->GetAttr(name); };
  TF_RETURN_IF_ERROR(CreateOp(registered, find, op));
  const OpSpec& spec = op->spec();

  DimensionHandle handles[kMaxPorts][kMaxRank + 1];
  Shapes in, out;
  for (int i = 0; i < c->num_inputs(); ++i) {
    const int rank = c->RankKnown(c->input(i)) ? c->Rank(c->input(i)) : spec.inputs[i].rank;
    if (rank == kAnyRank) {
      for (int o = 0; o < c->num_outputs(); ++o) {
        const int known = spec.outputs[o].rank;
        c->set_output(o, known == kAnyRank ? c->UnknownShape() : c->UnknownShapeOfRank(known));
      }
      return absl::OkStatus();
    }
    Shape shape;
    for (int d = 0; d < std::min(rank, kMaxRank + 1); ++d) {
      const DimensionHandle& dim = handles[i][d] = c->Dim(c->input(i), d);
      shape.push_back(c->ValueKnown(dim) ? Dim(c->Value(dim)) : Dim::Symbol(&dim));
    }
    in.push_back(shape);
  }

  TF_RETURN_IF_ERROR(ToTf(spec, op->Infer(in, out)));
  for (int o = 0; o < out.size(); ++o) {
    std::vector<DimensionHandle> dims;
    for (const Dim& dim : out[o]) {
      const auto* same = static_cast<const DimensionHandle*>(dim.symbol());
      dims.push_back(dim.known() ? c->MakeDim(dim.value()) : same ? *same : c->UnknownDim());
    }
    c->set_output(o, c->MakeShape(dims));
  }
  return absl::OkStatus();
}

void RegisterOpDef(const OpSpec& spec) {
  if (!HasNodes(spec)) return;
  OpDefBuilder builder(spec.id.name);
  if (spec.open) {
    builder.Input("inputs: Tin").Output("outputs: Tout").Attr(Concat(kMeaning, ": func"));
    builder.Attr("Tin: list(type)").Attr("Tout: list(type)");
  }
  for (const Port& port : spec.inputs) builder.Input(Concat(port.name, ": ", port.type.name));
  for (const Port& port : spec.outputs) builder.Output(Concat(port.name, ": ", port.type.name));
  for (const TypeVar& var : TypeVars(spec)) builder.Attr(TypeAttr(spec, var));
  const std::unique_ptr<Op> op = spec.make(spec);
  const Fields fields = op->fields();
  for (const Field& field : fields.list()) {
    builder.Attr(field.name + ": " + ValueAttr(field));
    if (field.scalar) builder.Attr(field.name + kExactSuffix + ": string = ''");
  }
  builder.SetShapeFn([&spec](InferenceContext* c) { return InferShapes(spec, c); });
  OpRegistry::Global()->Register(
      [builder](OpRegistrationData* data) { return builder.Finalize(data); });
}

[[maybe_unused]] const bool kRegistered = (ForEveryOp(RegisterOpDef), true);

}  // namespace
}  // namespace tftrt::tf
