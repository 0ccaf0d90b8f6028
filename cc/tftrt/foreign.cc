// A converter that joins an existing TensorFlow op to an existing TensorRT plugin.
#include <deque>
#include <mutex>

#include "cc/core/json.h"
#include "cc/core/serialize.h"
#include "cc/tensorflow/bridge.h"
#include "cc/tensorrt/fields.h"
#include "cc/tensorrt/library.h"
#include "cc/tensorrt/plugin.h"
#include "cc/tftrt/network.h"

namespace tftrt::conversion {
namespace {

// Keys: "plugin", "version", "namespace", and for each field that is set, either "attr:FIELD"
// with the name of a node attribute or "const:FIELD" with a value.
using Mapping = Values;

constexpr trt::PluginFieldType kDimsField{7};

struct Mappings {
  struct Entry {
    std::optional<Mapping> mapping;
    stock::OpConverter previous;  // For when the mapping is removed.
  };

  std::mutex mutex;
  std::map<std::string, Entry> by_op;
};

Mappings& TheMappings() {
  static auto* mappings = new Mappings;
  return *mappings;
}

std::string Text(const Mapping& mapping, const std::string& key) {
  const auto found = mapping.find(key);
  const auto* text = found == mapping.end() ? nullptr : std::get_if<std::string>(&found->second);
  return text ? *text : "";
}

std::string Label(const char* name, const char* version, const char* space) {
  return Concat(space && *space ? Concat(space, "::") : "", name, " v", version);
}

// Many creators declare a field by its name alone. It then gets TensorRT's usual type for the
// value.
trt::PluginFieldType TypeFor(trt::PluginFieldType declared, const Value& value) {
  using Type = trt::PluginFieldType;
  if (declared <= Type::kCHAR || declared == kDimsField) return declared;
  if (std::holds_alternative<std::string>(value)) return Type::kCHAR;
  const bool integral =
      std::holds_alternative<int64_t>(value) || std::holds_alternative<Ints>(value);
  return integral ? Type::kINT32 : Type::kFLOAT32;
}

Status MakePlugin(const Mapping& mapping, const tensorflow::NodeDef& node, trt::PluginPtr& plugin) {
  TFTRT_TRY(trt::Load());
  trt::IPluginCreator* creator = trt::Attached()->registry->getPluginCreator(
      Text(mapping, "plugin").c_str(), Text(mapping, "version").c_str(),
      Text(mapping, "namespace").c_str());
  if (!creator) return Unsupported("it is not registered with TensorRT");

  std::vector<trt::PluginField> fields;
  std::deque<std::vector<char>> storage;
  const trt::PluginFieldCollection* declared = creator->getFieldNames();
  for (int i = 0; declared && i < declared->nbFields; ++i) {
    trt::PluginField field = declared->fields[i];
    if (!field.name) continue;
    std::optional<Value> value;
    if (const auto constant = mapping.find(Concat("const:", field.name));
        constant != mapping.end()) {
      value = constant->second;
    } else if (const std::string name = Text(mapping, Concat("attr:", field.name)); !name.empty()) {
      const tensorflow::AttrValue* attr = tensorflow::AttrSlice(node).Find(name);
      value = attr ? tf::ToValue(*attr) : std::nullopt;
      if (!value) return Invalid("the node has no usable attribute '", name, "' for ", field.name);
    } else {
      continue;
    }
    field.type = TypeFor(field.type, *value);
    TFTRT_TRY(trt::WriteField(*value, field, storage.emplace_back()));
    fields.push_back(field);
  }
  const trt::PluginFieldCollection collection{static_cast<int32_t>(fields.size()), fields.data()};
  plugin.reset(creator->createPlugin(node.name().c_str(), &collection));
  return plugin ? Ok() : Invalid("its creator refused the fields");
}

Status CheckFit(const trt::IPluginV2& plugin, const stock::OpConverterParams& params) {
  using namespace tensorflow;
  const OpDef* op;
  DataTypeVector inputs, outputs;
  if (!OpRegistry::Global()->LookUpOpDef(params.node_def.op(), &op).ok() ||
      !InOutTypesForNode(params.node_def, *op, &inputs, &outputs).ok()) {
    return Invalid("the node's types are unknown");
  }
  if (plugin.getNbOutputs() != static_cast<int>(outputs.size())) {
    return Invalid("it has ", plugin.getNbOutputs(), " outputs, and the op has ", outputs.size());
  }
  for (const DataTypeVector* types : {&inputs, &outputs}) {
    for (DataType type : *types) {
      if (type == DT_FLOAT || type == DT_HALF || type == DT_INT32) continue;
      return Unsupported("plugins take float32, float16 and int32, not ", DataTypeString(type));
    }
  }
  const int flavour = plugin.getTensorRTVersion() >> 24;  // Zero for a plain IPluginV2.
  const bool dynamic = flavour == int(trt::PluginVersion::kV2_DYNAMICEXT);
  if (dynamic && params.use_implicit_batch) return Unsupported("it needs use_dynamic_shape=True");
  if (!flavour && !params.use_implicit_batch)
    return Unsupported("it needs use_dynamic_shape=False");
  for (const stock::TRT_TensorOrWeights& input : params.inputs) {
    if (params.use_implicit_batch && input.is_weights()) {
      return Unsupported("a constant input has no batch axis, so it needs use_dynamic_shape=True");
    }
    if (!dynamic && !params.use_implicit_batch && !tensorrt::HasStaticShape(input.GetTrtDims())) {
      return Unsupported(
          "it takes no dynamic shapes. Fix the shapes, or pass use_dynamic_shape=False");
    }
  }
  return Ok();
}

Status Convert(const Mapping& mapping, const stock::OpConverterParams& params) {
  trt::PluginPtr plugin;
  TFTRT_TRY(CheckInputs(params));
  TFTRT_TRY(MakePlugin(mapping, params.node_def, plugin));
  TFTRT_TRY(CheckFit(*plugin, params));
  if (params.validation_only) return Ok();
  Network network(params);
  Tensors tensors;
  TFTRT_TRY(network.Inputs(tensors));
  TFTRT_TRY(network.Apply(*plugin, tensors));
  network.SetOutputs(tensors);
  return Ok();
}

absl::Status ConvertMapped(const stock::OpConverterParams* params) {
  std::unique_lock lock(TheMappings().mutex);
  const auto [mapping, previous] = TheMappings().by_op[params->node_def.op()];
  lock.unlock();
  if (!mapping) {
    return previous ? previous(params)
                    : absl::UnimplementedError(
                          Concat("Op type ", params->node_def.op(), " is not supported."));
  }
  const Status status = Convert(*mapping, *params);
  if (status.ok()) return absl::OkStatus();
  return absl::UnimplementedError(
      Concat("plugin ", Text(*mapping, "plugin"), ": ", status.message()));
}

}  // namespace

// Answers {fields} with each field's type, {registered} if there is no such plugin, or {error}.
// Only this creator is asked for its fields: some of TensorRT's own log errors when they are.
TFTRT_C_API const char* tftrt_describe_plugin(const char* name, const char* version,
                                              const char* space) {
  if (const Status status = trt::LoadStockPlugins(); !status.ok()) {
    return Json(Json::Object{{"error", status.message()}}).Reply();
  }
  int32_t count = 0;
  trt::IPluginCreator* const* creators = trt::Attached()->registry->getPluginCreatorList(&count);
  std::vector<std::string> registered;
  for (int i = 0; i < count; ++i) {
    trt::IPluginCreator& creator = *creators[i];
    const std::string label =
        Label(creator.getPluginName(), creator.getPluginVersion(), creator.getPluginNamespace());
    registered.push_back(label);
    if (label != Label(name, version, space)) continue;
    Json::Object fields;
    const trt::PluginFieldCollection* declared = creator.getFieldNames();
    for (int f = 0; declared && f < declared->nbFields; ++f) {
      const trt::PluginField& field = declared->fields[f];
      if (field.name)
        fields[field.name] = field.type == kDimsField ? "dims" : trt::Name(field.type);
    }
    return Json(Json::Object{{"fields", fields}}).Reply();
  }
  return Json(Json::Object{{"registered", registered}}).Reply();
}

// Takes a serialized op name and Mapping. An empty Mapping restores the op's earlier converter.
// Returns null, or the error.
TFTRT_C_API const char* tftrt_map_plugin(const char* serialized, size_t size) {
  std::string op;
  Mapping mapping;
  const Status status = Deserialize({serialized, size}, op, mapping);
  if (!status.ok()) return Json(status.message()).Reply();

  std::lock_guard lock(TheMappings().mutex);
  const auto [entry, is_new] = TheMappings().by_op.try_emplace(op);
  entry->second.mapping = mapping.empty() ? std::nullopt : std::optional(mapping);
  if (is_new) {
    stock::OpConverterRegistry* registry = stock::GetOpConverterRegistry();
    if (auto previous = registry->LookUp(op); previous.ok()) entry->second.previous = *previous;
    registry->Clear(op);
    registry->Register(op, stock::kDefaultConverterPriority, ConvertMapped);
  }
  return nullptr;
}

}  // namespace tftrt::conversion
