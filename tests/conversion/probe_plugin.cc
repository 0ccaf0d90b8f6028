// A stand-in for somebody else's plugin library. It registers itself as it loads, as TensorRT's
// REGISTER_TENSORRT_PLUGIN does, and notes the fields that it is given. It never runs in an engine.
#include <sstream>
#include <string>
#include <vector>

#include "cc/tensorrt/abi.h"

using namespace nvinfer1;

extern "C" IPluginRegistry* getPluginRegistry();

namespace {

using Type = PluginFieldType;
constexpr Type kUndeclared{8};

std::string last_fields;

struct Plugin final : IPluginV2 {
  int32_t getTensorRTVersion() const noexcept override {
    return int(PluginVersion::kV2_IOEXT) << 24 | tftrt::trt::kAbiVersion;
  }
  const char* getPluginType() const noexcept override { return "Probe"; }
  const char* getPluginVersion() const noexcept override { return "2"; }
  int32_t getNbOutputs() const noexcept override { return 1; }
  size_t getSerializationSize() const noexcept override { return 0; }
  void serialize(void*) const noexcept override {}
  void destroy() noexcept override { delete this; }
  IPluginV2* clone() const noexcept override { return new Plugin; }
  void setPluginNamespace(const char*) noexcept override {}
  const char* getPluginNamespace() const noexcept override { return "acme"; }
};

template <class T>
void Print(std::ostream& out, const char* type, const PluginField& field) {
  out << field.name << ' ' << type;
  for (int i = 0; i < field.length; ++i) out << ' ' << +static_cast<const T*>(field.data)[i];
}

struct Creator final : IPluginCreator {
  std::vector<PluginField> fields{{"alpha", nullptr, Type::kFLOAT32, 1},
                                  {"sizes", nullptr, Type::kINT8, 0},
                                  {"mode", nullptr, Type::kCHAR, 0},
                                  {"extra", nullptr, kUndeclared, 0}};
  PluginFieldCollection declared{4, fields.data()};

  int32_t getTensorRTVersion() const noexcept override { return tftrt::trt::kAbiVersion; }
  const char* getPluginName() const noexcept override { return "Probe"; }
  const char* getPluginVersion() const noexcept override { return "2"; }
  const PluginFieldCollection* getFieldNames() noexcept override { return &declared; }
  IPluginV2* deserializePlugin(const char*, const void*, size_t) noexcept override {
    return new Plugin;
  }
  void setPluginNamespace(const char*) noexcept override {}
  const char* getPluginNamespace() const noexcept override { return "acme"; }

  IPluginV2* createPlugin(const char*, const PluginFieldCollection* given) noexcept override {
    std::ostringstream out;
    for (int i = 0; i < given->nbFields; ++i) {
      const PluginField& field = given->fields[i];
      if (field.type == Type::kFLOAT32) Print<float>(out, "float32", field);
      if (field.type == Type::kINT32) Print<int32_t>(out, "int32", field);
      if (field.type == Type::kINT8) Print<int8_t>(out, "int8", field);
      if (field.type == Type::kCHAR) {
        out << field.name << " char " << static_cast<const char*>(field.data);
      }
      out << '\n';
    }
    last_fields = out.str();
    return last_fields.find("mode char refuse") == std::string::npos ? new Plugin : nullptr;
  }
};

[[maybe_unused]] const bool kRegistered =
    getPluginRegistry()->registerCreator(*new Creator, "acme");

}  // namespace

extern "C" const char* probe_last_fields() { return last_fields.c_str(); }
