// The flag that admits float16 lets any layer round to it, so those that must not are pinned.
#include "cc/engine/precisions.h"

#include <cstring>
#include <set>
#include <vector>

namespace tftrt::engine {
namespace {

using trt::DataType;
using Layers = std::vector<const trt::ILayer*>;

Layers LayersOf(const trt::INetworkDefinition* network) {
  Layers layers(trt::LayerCount(network));
  for (size_t i = 0; i < layers.size(); ++i) layers[i] = trt::LayerAt(network, i);
  return layers;
}

bool Is(const trt::ITensor* tensor, DataType type) {
  return tensor && trt::ElementTypeOf(tensor) == type;
}

bool NameHas(const trt::ILayer* layer, const char* part) {
  const char* name = trt::LayerName(layer);
  return name && std::strstr(name, part);
}

void Pin(const trt::ILayer* layer, trt::IBuilderConfig* config) {
  trt::SetFlag(config, trt::BuilderFlag::kPREFER_PRECISION_CONSTRAINTS);
  if (NameHas(layer, ":Cast")) return;  // It sets its own type, whatever its output says.
  const bool reads_floats =
      trt::InputCount(layer) > 0 && Is(trt::InputAt(layer, 0), DataType::kFLOAT);
  for (int o = 0; o < trt::OutputCount(layer); ++o) {
    const bool writes_floats = Is(trt::OutputAt(layer, o), DataType::kFLOAT);
    if (writes_floats) trt::SetOutputType(layer, o, DataType::kFLOAT);
    if (writes_floats || (reads_floats && Is(trt::OutputAt(layer, o), DataType::kBOOL))) {
      trt::SetPrecision(layer, DataType::kFLOAT);
    }
  }
}

// The parser names a node's main layers after it, but not its constants and reshapes.
bool IsHelper(const trt::ILayer* layer) {
  return trt::InputCount(layer) == 0 || NameHas(layer, "(Unnamed Layer");
}

}  // namespace

void AllowHalfUnlessMarked(const trt::INetworkDefinition* network, trt::IBuilderConfig* config) {
  trt::SetFlag(config, trt::BuilderFlag::kFP16);
  const Layers layers = LayersOf(network);
  std::set<const trt::ITensor*> read, written;  // By pinned layers.
  auto pin = [&](const trt::ILayer* layer) {
    Pin(layer, config);
    for (int i = 0; i < trt::InputCount(layer); ++i) read.insert(trt::InputAt(layer, i));
    for (int o = 0; o < trt::OutputCount(layer); ++o) written.insert(trt::OutputAt(layer, o));
  };
  for (const trt::ILayer* layer : layers) {
    const bool follows = trt::InputCount(layer) > 0 && written.count(trt::InputAt(layer, 0));
    if (NameHas(layer, "[float32]") || (follows && IsHelper(layer))) pin(layer);
  }
  for (auto it = layers.rbegin(); it != layers.rend(); ++it) {
    if (trt::OutputCount(*it) > 0 && read.count(trt::OutputAt(*it, 0)) && IsHelper(*it)) pin(*it);
  }
}

void AllowHalfWhereDeclared(const trt::INetworkDefinition* network, trt::IBuilderConfig* config) {
  trt::SetFlag(config, trt::BuilderFlag::kFP16);
  for (const trt::ILayer* layer : LayersOf(network)) Pin(layer, config);
}

}  // namespace tftrt::engine
