#include "cc/tensorflow/bridge.h"

#include "tensorflow/core/framework/attr_value.pb.h"
#include "xla/stream_executor/stream.h"

namespace tftrt::tf {
namespace {

constexpr DataType kTypes[kDTypeCount] = {DT_FLOAT, DT_HALF,  DT_BFLOAT16, DT_DOUBLE,
                                          DT_INT32, DT_INT64, DT_BOOL,     DT_INT8};

}  // namespace

absl::Status ToTf(const OpSpec& spec, const tftrt::Status& status) {
  if (status.ok()) return absl::OkStatus();
  const std::string message = Concat(spec.id.name, ": ", status.message());
  if (status.code() == tftrt::Status::Code::kInvalid) return absl::InvalidArgumentError(message);
  if (status.code() == tftrt::Status::Code::kUnsupported) return absl::UnimplementedError(message);
  return absl::InternalError(message);
}

DataType ToTf(DType type) { return kTypes[static_cast<int>(type)]; }

std::optional<DType> ToCore(DataType type) {
  const auto index = std::find(kTypes, kTypes + kDTypeCount, type) - kTypes;
  return index < kDTypeCount ? std::optional(DType(index)) : std::nullopt;
}

std::optional<Value> ToValue(const AttrValue& attr) {
  switch (attr.value_case()) {
    case AttrValue::kB:
      return int64_t{attr.b()};
    case AttrValue::kI:
      return int64_t{attr.i()};
    case AttrValue::kF:
      return double{attr.f()};
    case AttrValue::kS:
      return std::string(attr.s());
    case AttrValue::kType: {
      const std::optional<DType> type = ToCore(attr.type());
      return type ? std::string(Name(*type)) : DataTypeString(attr.type());
    }
    case AttrValue::kList: {
      const AttrValue::ListValue& list = attr.list();
      if (list.f_size()) return Floats(list.f().begin(), list.f().end());
      if (list.b_size()) return Ints(list.b().begin(), list.b().end());
      if (list.i_size() || list.ByteSizeLong() == 0) return Ints(list.i().begin(), list.i().end());
      return std::nullopt;
    }
    default:
      return std::nullopt;
  }
}

Values ValuesOf(const OpSpec& spec, const AttrSlice& attrs) {
  return ValuesOf(spec, [&](const std::string& name) { return attrs.Find(name); });
}

Values ValuesOf(const OpSpec& spec,
                const std::function<const AttrValue*(const std::string&)>& find) {
  Values values;
  auto read = [&](const std::string& name, const std::string& attr_name) {
    const AttrValue* attr = find(attr_name);
    if (auto value = attr ? ToValue(*attr) : std::nullopt) values[name] = std::move(*value);
  };
  for (const TypeVar& var : TypeVars(spec)) read(var.name, var.name);
  const std::unique_ptr<Op> op = spec.make(spec);
  const Fields fields = op->fields();
  for (const Field& field : fields.list()) {
    const AttrValue* exact = field.scalar ? find(field.name + kExactSuffix) : nullptr;
    read(field.name, exact && !exact->s().empty() ? field.name + kExactSuffix : field.name);
  }
  return values;
}

absl::Status CreateOp(const OpSpec& spec, const AttrSlice& attrs, std::unique_ptr<Op>& op) {
  return CreateOp(spec, [&](const std::string& name) { return attrs.Find(name); }, op);
}

absl::Status CreateOp(const OpSpec& spec,
                      const std::function<const AttrValue*(const std::string&)>& find,
                      std::unique_ptr<Op>& op) {
  TF_RETURN_IF_ERROR(ToTf(spec, Op::Create(spec, ValuesOf(spec, find), op)));
  auto suits = [&](const std::vector<Port>& ports, const char* name) {
    const AttrValue* attr = find(name);
    return attr && std::equal(ports.begin(), ports.end(), attr->list().type().begin(),
                              attr->list().type().end(), [](const Port& port, int type) {
                                return ToTf(port.type.first) == type;
                              });
  };
  if (!spec.open || (suits(op->spec().inputs, "Tin") && suits(op->spec().outputs, "Tout"))) {
    return absl::OkStatus();
  }
  return ToTf(spec, Invalid("Tin and Tout are not the types of its ports"));
}

void* StreamOf(OpKernelContext* context) {
  return context->op_device_context()->stream()->platform_specific_handle().stream;
}

}  // namespace tftrt::tf
