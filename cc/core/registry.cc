#include "cc/core/registry.h"

#include <mutex>

#include "cc/core/log.h"

namespace tftrt {
namespace {

struct Registry {
  std::mutex mutex;
  std::vector<const OpSpec*> ops;
  std::vector<std::function<void(const OpSpec&)>> adapters;

  const OpSpec* Find(std::string_view name) const {
    for (const OpSpec* spec : ops) {
      if (name == spec->id.name) return spec;
    }
    return nullptr;
  }
};

Registry& TheRegistry() {
  static auto* registry = new Registry;  // Never destroyed: engines may outlive static objects.
  return *registry;
}

}  // namespace

// Adapters run unlocked, because they take their frameworks' locks and those call FindOp.
bool layout2::RegisterOp(const OpSpec& spec) {
  Registry& registry = TheRegistry();
  std::unique_lock lock(registry.mutex);
  if (registry.Find(spec.id.name)) {
    LogError(spec.id.name, Invalid("another library already defines an op of this name"));
    return false;
  }
  registry.ops.push_back(&spec);
  const auto adapters = registry.adapters;
  lock.unlock();
  for (const auto& adapt : adapters) adapt(spec);
  return true;
}

void ForEveryOp(std::function<void(const OpSpec&)> adapt) {
  Registry& registry = TheRegistry();
  std::unique_lock lock(registry.mutex);
  registry.adapters.push_back(adapt);
  const auto ops = registry.ops;
  lock.unlock();
  for (const OpSpec* spec : ops) adapt(*spec);
}

const OpSpec* FindOp(std::string_view name) {
  std::lock_guard lock(TheRegistry().mutex);
  return TheRegistry().Find(name);
}

std::vector<const OpSpec*> AllOps() {
  std::lock_guard lock(TheRegistry().mutex);
  return TheRegistry().ops;
}

}  // namespace tftrt
