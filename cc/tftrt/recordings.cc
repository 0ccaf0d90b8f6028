#include "cc/tftrt/recordings.h"

#include "tensorflow/core/util/determinism.h"
#include "tensorflow/core/util/env_var.h"

namespace tftrt::conversion {
namespace {

using tensorflow::OpKernelContext;

constexpr int kCallsBeforeRecording = 8;
constexpr int kMostRecordings = 8, kMostFailures = 8;  // For one engine.
constexpr size_t kMostShapesCounted = 256;             // For one engine.
constexpr int64_t kDefaultBudgetMiB = 2048;
constexpr size_t kMostStagedBytes = 32 << 20;  // Copying more costs what a replay saves.
// TensorRT makes cuBLAS and cuDNN handles for each copy of an engine with plugins, outside
// TensorFlow's memory. These are what they take on an H200, and what is left for others' handles.
constexpr size_t kHandleBytes = 128 << 20, kSpareBytes = 512 << 20;

std::atomic<size_t> reserved_by_all{0};

struct Table {
  std::mutex mutex;
  std::map<const Recordings::Cache*, std::unique_ptr<Recordings>> engines;
};

Table& TheTable() {
  static auto* table = new Table;
  return *table;
}

void Forget(const Recordings::Cache* cache) {
  std::unique_lock lock(TheTable().mutex);
  const auto removed = TheTable().engines.extract(cache);
  lock.unlock();  // Freeing an engine takes a while.
}

std::vector<const void*> InputsOf(const OpKernelContext& context) {
  std::vector<const void*> inputs;
  for (int i = 0; i < context.num_inputs(); ++i) inputs.push_back(context.input(i).data());
  return inputs;
}

Status StagedBytes(const std::vector<trt::Binding>& bindings, size_t& total) {
  for (const trt::Binding& binding : bindings) total += binding.bytes();
  if (total <= kMostStagedBytes) return Ok();
  return Unsupported("its inputs and outputs exceed ", kMostStagedBytes >> 20, " MiB");
}

// The bindings as TF-TRT names them. The outputs have no shapes yet.
Status Bind(const nvinfer1::ICudaEngine* engine, const OpKernelContext& context,
            std::vector<trt::Binding>& inputs, std::vector<trt::Binding>& outputs) {
  for (int i = 0; i < context.num_inputs(); ++i) {
    const tensorflow::Tensor& input = context.input(i);
    if (input.dtype() == tensorflow::DT_RESOURCE) return Unsupported("it reads a variable");
    if (input.NumElements() == 0) return Unsupported("an input is empty");
    inputs.push_back({Concat("TensorRTInputPH_", i), size_t(DataTypeSize(input.dtype())), {}});
    for (int d = 0; d < input.dims(); ++d) inputs[i].shape.push_back(input.dim_size(d));
    if (trt::IsShapeValue(engine, inputs[i].name.c_str())) {
      return Unsupported("the values of an input decide a shape");
    }
  }
  for (int i = 0; i < context.num_outputs(); ++i) {
    const size_t bytes = DataTypeSize(context.expected_output_dtype(i));
    outputs.push_back({Concat("TensorRTOutputPH_", i), bytes, {}});
  }
  return Ok();
}

absl::Status Replay(const trt::Recording& recording, void* stream, OpKernelContext& context) {
  std::vector<void*> outputs;
  for (const trt::Binding& binding : recording.outputs()) {
    const tensorflow::TensorShape shape(
        absl::MakeConstSpan(binding.shape.begin(), binding.shape.size()));
    tensorflow::Tensor* output;
    TF_RETURN_IF_ERROR(context.allocate_output(outputs.size(), shape, &output));
    outputs.push_back(output->data());
  }
  const Status status = recording.Replay(stream, InputsOf(context), outputs);
  return status.ok() ? absl::OkStatus() : absl::InternalError(status.message());
}

}  // namespace

void* Recordings::Allocator::allocate(uint64_t size, uint64_t alignment, uint32_t flags) noexcept {
  void* memory = inner_.allocate(size, alignment, flags);
  (void)WaitFor(stream_);  // A stream that has failed fails the recording too.
  return memory;
}

Recordings::Key Recordings::KeyOf(const OpKernelContext& context) {
  Key key{{}, tensorflow::OpDeterminismRequired()};
  for (int i = 0; i < context.num_inputs(); ++i) {
    const auto sizes = context.input(i).shape().dim_sizes();
    key.first.emplace_back(sizes.begin(), sizes.end());
  }
  return key;
}

Recordings& Recordings::Of(Cache& cache, const std::string& name, void* stream) {
  std::lock_guard lock(TheTable().mutex);
  std::unique_ptr<Recordings>& found = TheTable().engines[&cache];
  if (!found) found = std::make_unique<Recordings>(cache, name, stream);
  return *found;
}

Recordings::Recordings(Cache& cache, std::string name, void* stream)
    : cache_(cache),
      watch_(&cache, [cache = &cache] { Forget(cache); }),
      name_(std::move(name)),
      stream_(stream),
      allocator_(*cache.allocator_, stream) {}

Recordings::~Recordings() {
  if (recorded_) (void)WaitFor(stream_);
}

void Recordings::Count(const Key& key) {
  std::lock_guard lock(mutex_);
  if (entries_.size() >= kMostShapesCounted && !entries_.count(key)) {
    for (auto it = entries_.begin(); it != entries_.end();) {
      const Entry& entry = it->second;
      const bool keep = entry.tried && entry.refusal.empty();  // Recorded, or being recorded.
      it = keep ? std::next(it) : entries_.erase(it);
    }
  }
  Entry& entry = entries_[key];
  entry.calls = std::min(entry.calls + 1, kCallsBeforeRecording);
}

bool Recordings::Serve(const Key& key, OpKernelContext& context) {
  std::unique_lock lock(mutex_);
  const auto found = entries_.find(key);
  if (found == entries_.end()) return false;
  Entry& entry = found->second;
  if (!entry.tried && entry.calls == kCallsBeforeRecording && Engine()) {
    const std::unique_lock turn(recording_, std::try_to_lock);
    if (!turn) return false;
    entry.tried = true;
    lock.unlock();  // Other calls go on meanwhile.
    const Status status = Record(entry, context);
    lock.lock();
    entry.refusal = status.message();
  }
  if (!entry.recording) return false;
  ++entry.replays;
  if (const absl::Status status = Replay(*entry.recording, stream_, context); !status.ok()) {
    context.SetStatus(status);
  }
  return true;
}

nvinfer1::ICudaEngine* Recordings::Engine() const {
  tensorflow::tensorrt::EngineContext* built = cache_.GetEngineContext(0);
  return built ? built->GetCudaEngine() : nullptr;
}

Recordings::Reservation::~Reservation() { reserved_by_all -= bytes; }

Status Recordings::Reservation::Add(size_t more) {
  int64_t budget;
  const absl::Status read =
      tensorflow::ReadInt64FromEnvVar("TFTRT_OPS_REPLAY_MIB", kDefaultBudgetMiB, &budget);
  if (!read.ok()) return Invalid(read.message());
  bytes += more;
  if (DivUp<int64_t>(reserved_by_all += more, 1 << 20) <= budget) return Ok();
  return Unsupported("recordings may hold ", budget, " MiB in all, and this one needs at least ",
                     DivUp(bytes, 1 << 20), ". Raise TFTRT_OPS_REPLAY_MIB");
}

Status Recordings::Record(Entry& entry, OpKernelContext& context) {
  if (recorded_ == kMostRecordings) {
    return Unsupported("the engine has ", kMostRecordings, " recordings already");
  }
  if (copies_ - recorded_ == kMostFailures) {
    return Unsupported("recording this engine has failed ", kMostFailures, " times");
  }
  const nvinfer1::ICudaEngine* engine = Engine();
  std::vector<trt::Binding> inputs, outputs;
  TFTRT_TRY(Bind(engine, context, inputs, outputs));
  std::vector<tensorflow::TensorShape> shapes;
  for (int i = 0; i < context.num_inputs(); ++i) shapes.push_back(context.input(i).shape());
  const int profile = cache_.profiles_.GetProfileNumber(shapes);
  if (profile < 0) return Unsupported("the engine does not cover these shapes");
  const size_t free_before = FreeDeviceBytes();
  if (free_before < kHandleBytes + kSpareBytes) {
    return Unsupported("too little of the GPU is free outside TensorFlow. ",
                       "Set TF_FORCE_GPU_ALLOW_GROWTH=true");
  }

  size_t staged = 0;
  TFTRT_TRY(StagedBytes(inputs, staged));
  const size_t scratch_bytes = trt::ScratchBytes(engine);
  Reservation reservation;
  TFTRT_TRY(reservation.Add(kHandleBytes + (scratch_ ? 0 : scratch_bytes)));

  ++copies_;
  const trt::Owned<nvinfer1::IHostMemory> plan(trt::SerializeEngine(engine));
  if (!plan) return Unsupported("TensorRT could not copy the engine");
  const std::string_view bytes(static_cast<char*>(trt::BytesOf(plan.get())),
                               trt::SizeOfBytes(plan.get()));
  TFTRT_TRY(reservation.Add(bytes.size()));
  trt::DeviceMemory first_scratch;
  auto recording = std::make_unique<trt::Recording>();
  TFTRT_TRY(recording->Load(bytes, profile, Cache::GetLogger(), allocator_, inputs, outputs));
  TFTRT_TRY(StagedBytes(recording->outputs(), staged));
  TFTRT_TRY(reservation.Add(staged));
  if (!scratch_) TFTRT_TRY(trt::Allocate(allocator_, scratch_bytes, first_scratch));

  std::lock_guard lock(mutex_);
  TFTRT_TRY(
      recording->Record(stream_, InputsOf(context), (scratch_ ? scratch_ : first_scratch).get()));
  if (!scratch_) scratch_ = std::move(first_scratch);
  entry.recording = std::move(recording);
  // What the handles did not take stays in `reservation`, which gives it back.
  const size_t unused =
      kHandleBytes - std::clamp<int64_t>(free_before - FreeDeviceBytes(), 0, kHandleBytes);
  reservation_.bytes += std::exchange(reservation.bytes, unused) - unused;
  ++recorded_;
  return Ok();
}

void Recordings::Describe(Json::Array& list) {
  std::lock_guard lock(mutex_);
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
  for (const auto& [cache, recordings] : TheTable().engines) recordings->Describe(list);
  return Json(list).Reply();
}

}  // namespace tftrt::conversion
