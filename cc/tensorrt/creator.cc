#include "cc/tensorrt/creator.h"

#include <deque>

#include "cc/core/log.h"
#include "cc/core/serialize.h"
#include "cc/tensorrt/fields.h"
#include "cc/tensorrt/plugin.h"

namespace tftrt::trt {
namespace {

// The type that the creator advertises. It accepts any type that holds the value.
PluginFieldType TypeOf(Field::Kind kind) {
  using Kind = Field::Kind;
  if (kind == Kind::kText || kind == Kind::kEnum) return PluginFieldType::kCHAR;
  if (kind == Kind::kBool || kind == Kind::kInt || kind == Kind::kInts)
    return PluginFieldType::kINT32;
  return PluginFieldType::kFLOAT32;
}

class Creator final : public IPluginCreator {
 public:
  explicit Creator(const OpSpec& spec) : spec_(spec), version_(std::to_string(spec.id.version)) {
    const std::unique_ptr<Op> op = spec.make(spec);
    const Fields fields = op->fields();
    for (const Field& field : fields.list()) Advertise(field.name, TypeOf(field.kind));
    for (const TypeVar& var : TypeVars(spec)) Advertise(var.name, PluginFieldType::kCHAR);
    Advertise("_implicit_batch", PluginFieldType::kINT32);
    collection_ = {static_cast<int32_t>(fields_.size()), fields_.data()};
  }

  int32_t getTensorRTVersion() const noexcept override { return kAbiVersion; }
  const char* getPluginName() const noexcept override { return spec_.id.name; }
  const char* getPluginVersion() const noexcept override { return version_.c_str(); }
  const PluginFieldCollection* getFieldNames() noexcept override { return &collection_; }
  void setPluginNamespace(const char* name) noexcept override { namespace_ = name ? name : ""; }
  const char* getPluginNamespace() const noexcept override { return namespace_.c_str(); }

  IPluginV2* createPlugin(const char*, const PluginFieldCollection* fields) noexcept override {
    return Make([&](Values& values) { return ReadFields(fields, values); });
  }

  IPluginV2* deserializePlugin(const char*, const void* data, size_t size) noexcept override {
    return Make([&](Values& values) {
      std::string name;
      TFTRT_TRY(Deserialize({static_cast<const char*>(data), data ? size : 0}, name, values));
      return name == spec_.id.name ? Ok() : Invalid("these bytes are a serialized ", name);
    });
  }

 private:
  void Advertise(const std::string& name, PluginFieldType type) {
    fields_.push_back({names_.emplace_back(name).c_str(), nullptr, type, 1});
  }

  template <class Read>
  IPluginV2* Make(Read&& read) const noexcept {
    PluginPtr plugin;
    Status status;
    try {
      Values values;
      status = read(values);
      if (status.ok()) status = MakePlugin(spec_, std::move(values), plugin);
    } catch (const std::exception& error) {
      status = Internal(error.what());
    }
    if (!status.ok()) LogError(spec_.id.name, status);
    if (plugin) plugin->setPluginNamespace(namespace_.c_str());
    return plugin.release();
  }

  const OpSpec& spec_;
  std::string version_, namespace_;
  std::deque<std::string> names_;
  std::vector<PluginField> fields_;
  PluginFieldCollection collection_;
};

}  // namespace

IPluginCreator* NewCreator(const OpSpec& spec) { return new Creator(spec); }

}  // namespace tftrt::trt
