#include "cc/tensorrt/replays.h"

#include <charconv>
#include <cstdlib>

namespace tftrt::trt {
namespace {

constexpr int kCallsBeforeRecording = 8;
// With no replay of the other meanwhile. So shapes that take turns never push each other out.
constexpr int kCallsBeforeReplacing = 16;
constexpr int kMostFailures = 8;            // For one engine.
constexpr size_t kMostShapesCounted = 256;  // For one engine.
constexpr int64_t kDefaultBudgetMiB = 2048;
constexpr size_t kMostStagedBytes = 32 << 20;  // Copying more costs what a replay saves.
// cuBLAS and cuDNN handles lie outside the framework's memory. These are what they take on an
// H200, and what is left for others' handles.
constexpr size_t kHandleBytes = 128 << 20, kSpareBytes = 512 << 20;

std::atomic<size_t> reserved_by_all{0};

struct Table {
  std::mutex mutex;
  std::vector<Replays*> engines;
};

Table& TheTable() {
  static auto* table = new Table;
  return *table;
}

Status ReadBudget(int64_t& mib) {
  const char* setting = std::getenv("TFTRT_OPS_REPLAY_MIB");
  const std::string_view text = setting ? setting : "";
  mib = kDefaultBudgetMiB;
  if (text.empty()) return Ok();
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), mib);
  if (error == std::errc() && end == text.data() + text.size()) return Ok();
  return Invalid("TFTRT_OPS_REPLAY_MIB must be a whole number, and is '", text, "'");
}

}  // namespace

Reservation::~Reservation() { reserved_by_all -= bytes_; }

Status Reservation::Add(size_t more, int parts) {
  int64_t budget;
  TFTRT_TRY(ReadBudget(budget));
  bytes_ += more;
  if (DivUp<int64_t>(reserved_by_all += more, 1 << 20) <= budget / parts) return Ok();
  return Unsupported("recordings may hold ", budget, " MiB in all, and this one needs at least ",
                     DivUp(bytes_, 1 << 20), ". Raise TFTRT_OPS_REPLAY_MIB");
}

Status Reservation::AddHandles() {
  free_before_handles_ = FreeDeviceBytes();
  if (free_before_handles_ >= kHandleBytes + kSpareBytes) return Add(kHandleBytes);
  return Unsupported("too little of the GPU is free outside TensorFlow. ",
                     "Set TF_FORCE_GPU_ALLOW_GROWTH=true");
}

Status AddStagedBytes(const std::vector<Binding>& bindings, size_t& total) {
  for (const Binding& binding : bindings) total += binding.bytes();
  if (total <= kMostStagedBytes) return Ok();
  return Unsupported("its inputs and outputs exceed ", kMostStagedBytes >> 20, " MiB");
}

std::shared_mutex& BuildsOrCaptures() {
  static auto* mutex = new std::shared_mutex;
  return *mutex;
}

Replays::Replays(std::string name, Retire retire)
    : name_(std::move(name)), retire_(std::move(retire)) {
  std::lock_guard lock(TheTable().mutex);
  TheTable().engines.push_back(this);
}

Replays::~Replays() {
  std::lock_guard lock(TheTable().mutex);
  std::vector<Replays*>& engines = TheTable().engines;
  engines.erase(std::find(engines.begin(), engines.end(), this));
}

void Replays::Count(const Key& key) {
  std::lock_guard lock(turn_);
  if (entries_.size() >= kMostShapesCounted && !entries_.count(key)) {
    for (auto it = entries_.begin(); it != entries_.end();) {
      const Entry& entry = it->second;
      const bool keep = entry.tried && entry.refusal.empty();  // Recorded, or being recorded.
      it = keep ? std::next(it) : entries_.erase(it);
    }
  }
  Entry& entry = entries_[key];
  if (entry.calls == 0) entry.time = ++clock_;
  entry.calls = std::min(entry.calls + 1, kCallsBeforeReplacing);
}

Replays::Entry* Replays::Outdone(Entry& entry) {
  if (!entry.waiting || entry.calls < kCallsBeforeReplacing) return nullptr;
  Entry* oldest = nullptr;
  for (auto& [key, other] : entries_) {
    if (other.recording && (!oldest || other.time < oldest->time)) oldest = &other;
  }
  if (oldest && oldest->time < entry.time) return oldest;
  entry.calls = 0;
  return nullptr;
}

std::unique_ptr<Recording> Replays::Evict(Entry& entry) {
  --attempts_, --recorded_;
  reservation_.bytes_ -= entry.bytes;
  reserved_by_all -= entry.bytes;
  return std::exchange(entry, {}).recording;
}

bool Replays::Serve(const Key& key, const std::function<bool()>& ready, const Record& record,
                    const std::function<void(Recording&)>& replay) {
  std::unique_lock lock(turn_);
  const auto found = entries_.find(key);
  if (found == entries_.end()) return false;
  Entry& entry = found->second;
  Entry* outdone = Outdone(entry);
  if (outdone || (!entry.tried && entry.calls >= kCallsBeforeRecording && ready())) {
    const std::unique_lock alone(recording_, std::try_to_lock);
    const std::shared_lock no_builds(BuildsOrCaptures(), std::try_to_lock);
    if (!alone || !no_builds) return false;
    std::unique_ptr<Recording> recording;
    if (outdone && recorded_ == kMostRecordings) recording = Evict(*outdone);
    entry.tried = true;
    entry.waiting = false;
    entry.refusal.clear();
    lock.unlock();
    if (recording) retire_(std::move(recording));
    const size_t reserved = reservation_.bytes_;
    Status status = CheckLimits();
    if (status.ok()) status = record(recording);
    lock.lock();
    entry.waiting = retire_ && !recording && recorded_ == kMostRecordings;
    entry.recording = std::move(recording);
    entry.bytes = reservation_.bytes_ - reserved;
    entry.refusal = status.message();
  }
  if (!entry.recording) return false;
  ++entry.replays;
  entry.time = ++clock_;
  replay(*entry.recording);
  return true;
}

Status Replays::CheckLimits() const {
  if (recorded_ == kMostRecordings) {
    return Unsupported("the engine has ", kMostRecordings, " recordings already");
  }
  if (attempts_ - recorded_ == kMostFailures) {
    return Unsupported("recording this engine has failed ", kMostFailures, " times");
  }
  return Ok();
}

void Replays::Keep(Reservation& reservation) {
  // What the handles did not take stays in `reservation`, which gives it back.
  size_t unused = 0;
  if (const size_t before = reservation.free_before_handles_) {
    unused = kHandleBytes - std::clamp<int64_t>(before - FreeDeviceBytes(), 0, kHandleBytes);
  }
  reservation_.bytes_ += std::exchange(reservation.bytes_, unused) - unused;
  ++recorded_;
}

void Replays::Describe(Json::Array& list) {
  std::lock_guard lock(turn_);
  for (const auto& [key, entry] : entries_) {
    if (!entry.recording && entry.refusal.empty()) continue;
    list.push_back(Json::Object{{"engine", name_},
                                {"shapes", key.first},
                                {"replays", entry.replays},
                                {"launches", entry.recording ? entry.recording->launches() : 0},
                                {"refusal", entry.recording ? Json() : entry.refusal}});
  }
}

TFTRT_C_API const char* tftrt_recordings() {
  std::lock_guard lock(TheTable().mutex);
  Json::Array list;
  for (Replays* engine : TheTable().engines) engine->Describe(list);
  return Json(list).Reply();
}

}  // namespace tftrt::trt
