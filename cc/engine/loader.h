// Gets an engine ready, once: from its saved plan if that suits the host, and else by building.
#pragma once

#include <atomic>
#include <list>

#include "cc/engine/engine.h"

namespace tftrt::engine {

enum class Building { kNever, kIfNoneSaved, kIfNeeded };

struct Request {
  std::function<Status(std::string& bytes)> read_file;
  ReadVariable read_variable;
  Switches switches;
  Building building;
  const std::vector<Argument>* call;  // If given, it stands in for ranges that were not recorded.
};

struct Outcome {
  std::string name;
  Engine* engine = nullptr;
  std::string misfit;  // Why a saved plan is not the one in use.
  std::string error;   // Why there is no engine.
  bool built = false;
  bool deferred = false;             // It has no ranges, so a call will build it.
  std::vector<Outcome> specialized;  // They are tried once the engine itself is ready.
};

class TFTRT_API Loader {
 public:
  explicit Loader(Device& device) : device_(device) {}

  // Null until it is ready. This takes no lock.
  Engine* engine() const { return ready_.load(std::memory_order_acquire); }

  // Once it is ready: the engine that is specialized for these shapes, or null.
  Engine* SpecializedFor(const std::vector<Argument>& arguments) const;

  // Other threads wait while one loads or builds. A failure is not tried again.
  Outcome Load(const Request& request);

 private:
  Status LoadSaved(const File& file, Switches switches);
  Status Open(const Request& request, std::string& bytes, File& file);
  Status BuildNow(const Request& request, const File& file);
  void LoadSpecialized(const Request& request, const File& file);

  Device& device_;
  std::mutex mutex_;
  bool saved_tried_ = false;
  Outcome outcome_;  // An error here is final.
  std::shared_ptr<Engine> engine_;
  std::list<Loader> specialized_;
  std::atomic<Engine*> ready_{nullptr};
};

}  // namespace tftrt::engine
