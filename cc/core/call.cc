#include "cc/core/call.h"

#include "cc/core/registry.h"
#include "cc/core/serialize.h"

namespace tftrt {

std::string Call::Encode(const Op& op, const Args& args) {
  Ints shapes;
  for (const Tensor& tensor : args.in) {
    shapes.push_back(tensor.rank());
    shapes.insert(shapes.end(), tensor.shape.begin(), tensor.shape.end());
  }
  Values values = op.values();
  values["_shapes"] = shapes;
  values["_deterministic"] = int64_t{args.deterministic};
  return Serialize(op.spec().id.name, values);
}

Status Call::Decode(std::string_view bytes, Call& call) {
  std::string name;
  Values values;
  TFTRT_TRY(Deserialize(bytes, name, values));
  const OpSpec* spec = FindOp(name);
  if (!spec) return Invalid("no op is named ", name);

  Ints shapes;
  Fields own;
  own("_shapes", shapes, Between{0});
  own("_deterministic", call.args_.deterministic);
  TFTRT_TRY(Extract(own, values));
  TFTRT_TRY(Op::Create(*spec, std::move(values), call.op_));

  auto next = shapes.begin();
  for (const Port& port : call.op_->spec().inputs) {
    if (next == shapes.end() || *next >= shapes.end() - next)
      return Invalid("_shapes is too short");
    Tensor tensor{nullptr, call.op_->TypeOf(port).value_or(port.type.first)};
    for (int64_t rank = *next++; rank > 0; --rank) tensor.shape.push_back(*next++);
    call.args_.in.push_back(tensor);
  }
  return DescribeOutputs(*call.op_, call.args_);
}

}  // namespace tftrt
