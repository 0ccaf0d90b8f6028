// Makes a plugin from damaged bytes or fields, and then uses it as TensorRT's builder would.
//
// An input is a byte that picks the op and the route, kScriptSize bytes that pick the types and
// shapes to try, and then a serialized plugin or a list of fields. seeds.py writes valid ones.
#include <cstring>

#include "cc/core/registry.h"
#include "cc/core/serialize.h"
#include "cc/tensorrt/creator.h"
#include "cc/tensorrt/plugin.h"
#include "tests/native/fake_expressions.h"

namespace tftrt::trt {
namespace {

constexpr size_t kScriptSize = 31;

// Past the end, every byte is zero.
class Input {
 public:
  explicit Input(std::string_view bytes) : rest_(bytes) {}

  bool empty() const { return rest_.empty(); }
  std::string_view Take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }
  uint8_t Byte() { return empty() ? 0 : Take(1)[0]; }

 private:
  std::string_view rest_;
};

void Require(bool holds) {
  if (!holds) __builtin_trap();
}

// Buffers have exactly the size that they claim, so ASan sees a read or a write past it.
std::vector<char> Serialized(const IPluginV2& plugin) {
  std::vector<char> bytes(plugin.getSerializationSize());
  plugin.serialize(bytes.data());
  return bytes;
}

// A field is a name's length, the name, a type, a signed count and the items. A name of length 255
// is null, and so is the data when the type's top bit is set.
IPluginV2* FromFields(IPluginCreator& creator, Input input) {
  constexpr size_t kItemSizes[] = {2, 4, 8, 1, 2, 4, 1};
  std::deque<std::string> names;
  std::deque<std::vector<char>> buffers;
  std::vector<PluginField> fields;
  while (!input.empty()) {
    const uint8_t length = input.Byte();
    const char* name = length == 255 ? nullptr : names.emplace_back(input.Take(length)).c_str();
    const uint8_t flags = input.Byte(), type = flags % 16;
    const int8_t count = input.Byte();
    const size_t size = std::max<int>(count, 0) * (type < 7 ? kItemSizes[type] : 0);
    std::vector<char>& buffer = buffers.emplace_back(size);
    input.Take(size).copy(buffer.data(), size);
    const char* data = size ? buffer.data() : "";
    fields.push_back({name, flags & 128 ? nullptr : data, PluginFieldType(type), count});
  }
  const PluginFieldCollection collection{static_cast<int32_t>(fields.size()), fields.data()};
  return creator.createPlugin("fuzzed", &collection);
}

int32_t SizeFrom(uint8_t byte) {
  constexpr int32_t kLarge[] = {46341, 1 << 16, 1 << 30, INT32_MAX};
  return byte < 252 ? byte : kLarge[byte - 252];
}

// Of a serialized plugin. An open op's attributes decide it.
int InputCount(std::string_view bytes) {
  std::string name;
  Values values;
  Require(Deserialize(bytes, name, values).ok());
  for (auto it = values.begin(); it != values.end();) {
    it = it->first[0] == '_' ? values.erase(it) : std::next(it);  // The plugin's own options.
  }
  std::unique_ptr<Op> op;
  Require(Op::Create(*FindOp(name), std::move(values), op).ok());
  return op->spec().inputs.size();
}

// Each input takes a byte for its type and format, one for its rank, and one for each size.
void Build(IPluginV2Ext& plugin, int inputs, Input script) {
  const int outputs = plugin.getNbOutputs();
  const bool dynamic = plugin.getTensorRTVersion() >> 24 == int(PluginVersion::kV2_DYNAMICEXT);
  auto* const explicit_batch = dynamic ? static_cast<IPluginV2DynamicExt*>(&plugin) : nullptr;
  auto* const implicit_batch = dynamic ? nullptr : static_cast<IPluginV2IOExt*>(&plugin);

  FakeExpressions expressions;
  std::vector<PluginTensorDesc> ports;
  std::vector<DataType> types;
  std::vector<Dims> dims;
  std::vector<DimsExprs> shapes;
  for (int i = 0; i < inputs; ++i) {
    const uint8_t kind = script.Byte(), rank = script.Byte();
    PluginTensorDesc port{{rank % 16 % 9, {}}, DataType(kind % 8), TensorFormat(kind / 8 % 9), 1};
    std::vector<int32_t> sizes;
    for (int d = 0; d < port.dims.nbDims; ++d) {
      port.dims.d[d] = SizeFrom(script.Byte());
      sizes.push_back(rank >> (4 + d % 4) & 1 ? -port.dims.d[d] : port.dims.d[d]);
    }
    ports.push_back(port);
    types.push_back(port.type);
    dims.push_back(port.dims);
    shapes.push_back(expressions.Shape(sizes));
  }

  for (int o = 0; o < outputs; ++o) {
    PluginTensorDesc port{
        {}, plugin.getOutputDataType(o, types.data(), inputs), ports[0].format, 1};
    if (dynamic) {
      const DimsExprs shape =
          explicit_batch->getOutputDimensions(o, shapes.data(), inputs, expressions.builder());
      if (shape.nbDims < 0) return;
      for (double size : FakeExpressions::Sizes(shape)) {
        if (std::abs(size) > INT32_MAX) return;
        port.dims.d[port.dims.nbDims++] = static_cast<int32_t>(std::abs(size));
      }
    } else {
      port.dims = plugin.getOutputDimensions(o, dims.data(), inputs);
      if (port.dims.nbDims < 0) return;
    }
    ports.push_back(port);
  }

  const PluginTensorDesc *in = ports.data(), *out = in + inputs;
  for (int i = 0; i < inputs + outputs; ++i) {
    if (dynamic ? !explicit_batch->supportsFormatCombination(i, in, inputs, outputs)
                : !implicit_batch->supportsFormatCombination(i, in, inputs, outputs)) {
      return;
    }
  }
  if (dynamic) {
    explicit_batch->getWorkspaceSize(in, inputs, out, outputs);
  } else {
    implicit_batch->configurePlugin(in, inputs, out, outputs);
    plugin.getWorkspaceSize(SizeFrom(script.Byte()));
  }
}

void Fuzz(Input input) {
  static const auto* creators = [] {
    auto* by_name = new std::map<std::string, IPluginCreator*>;
    for (const OpSpec* spec : AllOps()) (*by_name)[spec->id.name] = NewCreator(*spec);
    return by_name;
  }();
  const uint8_t choice = input.Byte();
  IPluginCreator& creator = *std::next(creators->begin(), choice / 2 % creators->size())->second;
  const Input script(input.Take(kScriptSize));
  const std::string_view rest = input.Take(SIZE_MAX);
  for (const std::string_view found : FindSerialized(rest)) {
    Require(found.begin() >= rest.begin() && found.end() <= rest.end());
  }
  const PluginPtr plugin(choice % 2
                             ? FromFields(creator, Input(rest))
                             : creator.deserializePlugin("fuzzed", rest.data(), rest.size()));
  if (!plugin) return;

  // Whatever is accepted must be stored faithfully.
  const std::vector<char> bytes = Serialized(*plugin);
  const PluginPtr restored(creator.deserializePlugin("restored", bytes.data(), bytes.size()));
  Require(restored && Serialized(*restored) == bytes);

  // An implicit-batch plugin runs on its stored ports. With no CUDA, this stops short of a launch.
  const PluginPtr clone(plugin->clone());
  void* const buffers[kMaxPorts] = {};
  clone->getWorkspaceSize(3);
  clone->enqueue(3, buffers, buffers, nullptr, nullptr);

  Build(static_cast<IPluginV2Ext&>(*clone), InputCount({bytes.data(), bytes.size()}), script);
}

}  // namespace
}  // namespace tftrt::trt

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  tftrt::trt::Fuzz(tftrt::trt::Input({data, size}));
  return 0;
}
