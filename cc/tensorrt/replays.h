// Decides which calls of an engine are recorded as CUDA graphs, and keeps the recordings.
#pragma once

#include <map>
#include <mutex>
#include <shared_mutex>

#include "cc/core/json.h"
#include "cc/tensorrt/recording.h"

namespace tftrt::trt {

// A share of the process's budget for recordings.
class TFTRT_API Reservation {
 public:
  Reservation() = default;
  Reservation(const Reservation&) = delete;
  ~Reservation();

  // Fails if all reservations then hold more than one part in `parts` of the budget.
  Status Add(size_t more, int parts = 1);

  // For the cuBLAS and cuDNN handles that TensorRT is about to make for an engine's plugins.
  Status AddHandles();

 private:
  friend class Replays;

  size_t bytes_ = 0;
  size_t free_before_handles_ = 0;
};

// Fails once the total is too large for a replay to pay.
TFTRT_API Status AddStagedBytes(const std::vector<Binding>& bindings, size_t& total);

// A builder waits for the whole GPU, which CUDA forbids during a capture. Builds hold this alone.
std::shared_mutex& BuildsOrCaptures();

// Each is listed by tftrt_recordings while it exists.
class TFTRT_API Replays {
 public:
  // The inputs' shapes, and whether op determinism is on.
  using Key = std::pair<std::vector<std::vector<int64_t>>, bool>;
  using Record = std::function<Status(std::unique_ptr<Recording>&)>;
  // Takes a recording that has lost its place. The GPU may still be running it.
  using Retire = std::function<void(std::unique_ptr<Recording>)>;

  static constexpr int kMostRecordings = 8;

  // With `retire`, a shape in frequent use takes the place of the least recently used recording.
  explicit Replays(std::string name, Retire retire = nullptr);
  ~Replays();

  // Gives the call's recording to `replay`, in turn, or returns false. If one is due and the engine
  // is `ready`, it first calls `record`, whose failure is then the refusal for these shapes. One
  // is recorded at a time, and other calls go on meanwhile.
  bool Serve(const Key& key, const std::function<bool()>& ready, const Record& record,
             const std::function<void(Recording&)>& replay);

  // Notes a call that was not replayed.
  void Count(const Key& key);

  // For `record`: it is about to do costly work, and it has succeeded.
  void CountAttempt() { ++attempts_; }
  void Keep(Reservation& reservation);

  // Orders all that uses the engine's scratch memory.
  std::mutex& turn() { return turn_; }

  void Describe(Json::Array& list);

 private:
  struct Entry {
    int calls = 0;
    int64_t time = 0;  // Of its last replay, or else of the first of its `calls`.
    bool tried = false;
    bool waiting = false;  // It was refused only for want of a place.
    std::unique_ptr<Recording> recording;
    size_t bytes = 0;  // Its part of the reservation.
    std::string refusal;
    int64_t replays = 0;
  };

  // For an entry that has waited long enough, the one whose place it takes. Otherwise null.
  Entry* Outdone(Entry& entry);
  std::unique_ptr<Recording> Evict(Entry& entry);
  Status CheckLimits() const;

  const std::string name_;
  const Retire retire_;

  std::mutex recording_;  // Guards the group below.
  int64_t attempts_ = 0;  // Less those whose recordings were retired.
  int recorded_ = 0;
  Reservation reservation_;

  std::mutex turn_;    // Also guards the group below.
  int64_t clock_ = 0;  // It orders the entries' times.
  std::map<Key, Entry> entries_;
};

}  // namespace tftrt::trt
