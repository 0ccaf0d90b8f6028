#include "cc/engine/builder.h"

#include <numeric>

#include "cc/core/log.h"
#include "cc/engine/precisions.h"
#include "cc/engine/purpose.h"
#include "cc/engine/timing_file.h"
#include "cc/engine/weights.h"
#include "cc/tensorrt/library.h"
#include "cc/tensorrt/plugin.h"
#include "cc/tensorrt/replays.h"

namespace tftrt::engine {
namespace {

using trt::Owned;

// Whether this is how TensorRT refuses a float16 tensor, or a plugin on one, in an FP32 build.
bool WantsHalf(const std::string& error) {
  return error.find("fp16 is not configured") != error.npos ||
         error.find("could not find any supported formats") != error.npos;
}

// Guarded by BuildsOrCaptures.
struct Held {
  ~Held() {
    if (builder) OnGpu(ordinal, [&] { builder.reset(); });
  }

  Owned<trt::IBuilder> builder;
  int ordinal = 0;
  std::map<std::string, std::string> timings;  // By the name of their file.
};

Status CheckBatches(const Recipe& recipe, const Batches& batches) {
  for (const std::vector<std::string_view>& batch : batches.data) {
    if (batch.size() != recipe.inputs.size() || batch.size() != batches.shapes.size()) {
      return Invalid("a calibration batch must have ", recipe.inputs.size(), " inputs");
    }
    for (size_t i = 0; i < batch.size(); ++i) {
      const Ints& shape = batches.shapes[i];
      const size_t width = std::min(SizeOf(recipe.inputs[i].type), sizeof(int32_t));
      if (shape.size() != recipe.inputs[i].range->min.size() ||
          batch[i].size() !=
              std::accumulate(shape.begin(), shape.end(), width, std::multiplies())) {
        return Invalid("input ", i, " of a calibration batch has the wrong type or shape");
      }
    }
  }
  return Ok();
}

// The members are in the order that TensorRT needs them to outlive each other.
class Job {
 public:
  Job(Device& device, Switches switches, const File& file, const Batches& batches)
      : device_(device),
        switches_(switches),
        file_(file),
        recipe_(file.recipe),
        batches_(batches),
        plugins_(switches.deterministic, /*zero_outputs=*/!batches.data.empty()) {}

  Status Run(const ReadVariable& read, const TimingFile& kept, std::string& timings, Built& built) {
    builder_ = trt::NewBuilder(trt::Logger());
    if (!builder_) return Failure("TensorRT gave no builder");
    trt::SetBuilderAllocator(builder_.get(), &device_.memory);
    const int explicit_batch = int(trt::NetworkDefinitionCreationFlag::kEXPLICIT_BATCH);
    network_.reset(trt::CreateNetwork(builder_.get(), 1 << explicit_batch));
    config_.reset(trt::CreateConfig(builder_.get()));
    if (!network_ || !config_) return Failure("TensorRT gave no network");

    TFTRT_TRY(Parse(read, built.failed_node));
    TFTRT_TRY(FindInputs());
    TFTRT_TRY(Configure());
    timings_.reset(trt::CreateTimingCache(config_.get(), timings.data(), timings.size()));
    if (timings_) {
      AddTimings(kept.Read());
      trt::SetTimingCache(config_.get(), timings_.get(), /*ignore_mismatch=*/false);
    }

    std::optional<MessageScope> errors(std::in_place);
    Owned<trt::IHostMemory> plan(trt::BuildPlan(builder_.get(), network_.get(), config_.get()));
    if (!plan && recipe_.precision == "FP32" && WantsHalf(errors->Summary(""))) {
      AllowHalfWhereDeclared(network_.get(), config_.get());
      errors.emplace();
      plan.reset(trt::BuildPlan(builder_.get(), network_.get(), config_.get()));
    }
    if (calibrator_) TFTRT_TRY(calibrator_->status());
    if (!plan) return Failure("TensorRT could not build it", *errors);
    if (calibrator_ && calibrator_->cache().empty()) return Failure("calibration failed", *errors);
    built.plan = trt::View(plan.get());
    if (calibrator_) built.calibration = calibrator_->cache();
    if (!timings_) return Ok();
    timings = Timings();
    kept.Update([&](std::string_view latest) { return AddTimings(latest), Timings(); });
    return Ok();
  }

 private:
  static Status Failure(const std::string& what, const MessageScope& errors) {
    return Unsupported(what, " (", errors.Summary("it gave no reason"), ")");
  }
  Status Failure(const std::string& what) const { return Failure(what, errors_); }

  // TensorRT passes over those of another GPU or version, and its complaint is of no interest.
  void AddTimings(std::string_view bytes) {
    if (bytes.empty()) return;
    const MessageScope ignored;
    const Owned<trt::ITimingCache> more(
        trt::CreateTimingCache(config_.get(), bytes.data(), bytes.size()));
    if (more) trt::CombineTimings(timings_.get(), more.get(), /*ignore_mismatch=*/false);
  }

  std::string Timings() const {
    const Owned<trt::IHostMemory> bytes(trt::SerializeTimings(timings_.get()));
    return bytes ? std::string(trt::View(bytes.get())) : "";
  }

  Status Parse(const ReadVariable& read, int& failed_node) {
    TFTRT_TRY(trt::CheckOwnPlugins(file_.onnx));
    TFTRT_TRY(trt::NewParser(network_.get(), parser_));
    std::string model(file_.onnx);
    TFTRT_TRY(AppendWeights(recipe_.weights, read, model));
    bool parsed = false;
    plugins_.Watch([&] { parsed = parser_->parse(model.data(), model.size(), nullptr); });
    if (parsed) return Ok();
    for (int i = 0; i < parser_->getNbErrors(); ++i) {
      failed_node = parser_->getError(i)->node();
      Remember(parser_->getError(i)->desc());
    }
    return Failure("TensorRT could not parse it");
  }

  Status FindInputs() {
    std::map<std::string, const trt::ITensor*> named;
    for (int i = 0; i < trt::NetworkInputCount(network_.get()); ++i) {
      const trt::ITensor* input = trt::NetworkInputAt(network_.get(), i);
      named[trt::NameOf(input)] = input;
    }
    for (const Port& port : recipe_.inputs) {
      const auto found = named.extract(port.name);
      if (!found) return Invalid("its ONNX model has no input ", port.name);
      inputs_.push_back(found.mapped());
    }
    return named.empty() ? Ok() : Invalid("its recipe has no input ", named.begin()->first);
  }

  Status Configure() {
    trt::IBuilderConfig* config = config_.get();
    trt::SetOptimizationLevel(config, recipe_.level);
    if (recipe_.workspace) {
      trt::SetPoolLimit(config, trt::MemoryPoolType::kWORKSPACE, recipe_.workspace);
    }
    if (!switches_.tf32) trt::ClearFlag(config, trt::BuilderFlag::kTF32);
    if (recipe_.precision != "FP32") AllowHalfUnlessMarked(network_.get(), config);
    trt::SetPreviewFeature(config, trt::PreviewFeature::kPROFILE_SHARING_0806, true);
    trt::SetMostAuxStreams(config, 0);  // The pool's memory is safe on one stream only.
    if (!HasOthersPlugins()) {          // Each context would make handles that nothing uses.
      trt::SetTacticSources(config, trt::TacticSourcesOfConfig(config) & ~kLibraryTactics);
    }

    std::vector<Range> ranges;
    for (const Port& port : recipe_.inputs) ranges.push_back(*port.range);
    trt::IOptimizationProfile* profile;
    TFTRT_TRY(MakeProfile(ranges, profile));
    if (trt::AddProfile(config, profile) < 0) return Failure("TensorRT refused its shapes");
    const bool has_scales = !batches_.data.empty() || !file_.calibration.empty();
    return recipe_.precision == "INT8" && has_scales ? Calibrate(std::move(ranges)) : Ok();
  }

  bool HasOthersPlugins() const {
    int count = 0;
    for (int i = 0; i < trt::LayerCount(network_.get()); ++i) {
      count += trt::TypeOfLayer(trt::LayerAt(network_.get(), i)) == trt::LayerType::kPLUGIN_V2;
    }
    return count > plugins_.count;
  }

  // TensorRT tunes for the largest shapes.
  Status MakeProfile(const std::vector<Range>& ranges, trt::IOptimizationProfile*& profile) const {
    profile = trt::CreateProfile(builder_.get());
    if (!profile) return Failure("TensorRT gave no profile");
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const char* name = recipe_.inputs[i].name.c_str();
      const Range& range = ranges[i];
      const bool is_shape = trt::IsShapeTensor(inputs_[i]);
      if (is_shape && range.min_values.empty()) {
        return Unsupported("the values of its input ", name, " decide a shape, and their range is ",
                           "not known. Convert with sample inputs");
      }
      if (!is_shape && trt::IsKnown(trt::DimsOf(inputs_[i]))) continue;
      for (trt::Bound bound : {trt::Bound::kMIN, trt::Bound::kOPT, trt::Bound::kMAX}) {
        const bool least = bound == trt::Bound::kMIN;
        const Ints& wide = least ? range.min_values : range.max_values;
        const std::vector<int32_t> values(wide.begin(), wide.end());
        if (is_shape ? !trt::BoundValues(profile, name, bound, values.data(), values.size())
                     : !trt::BoundShape(profile, name, bound,
                                        trt::ToDims(least ? range.min : range.max))) {
          return Failure(Concat("TensorRT refused the range of its input ", name));
        }
      }
    }
    return Ok();
  }

  Status Calibrate(std::vector<Range> ranges) {
    std::vector<Calibrator::Input> inputs;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      inputs.push_back({recipe_.inputs[i].name, trt::IsShapeTensor(inputs_[i])});
      if (batches_.data.empty()) continue;
      ranges[i].min = ranges[i].max = batches_.shapes[i];
      if (!inputs[i].on_host) continue;
      const std::string_view bytes = batches_.data[0][i];
      const auto* values = reinterpret_cast<const int32_t*>(bytes.data());
      ranges[i].min_values = ranges[i].max_values = Ints(values, values + bytes.size() / 4);
    }
    trt::IOptimizationProfile* profile;
    TFTRT_TRY(MakeProfile(ranges, profile));
    if (!trt::SetCalibrationProfile(config_.get(), profile)) {
      return Failure("TensorRT refused the shapes of its calibration batches");
    }
    calibrator_.emplace(device_, std::move(inputs), batches_, file_.calibration);
    trt::SetFlag(config_.get(), trt::BuilderFlag::kINT8);
    trt::SetCalibrator(config_.get(), &*calibrator_);
    return Ok();
  }

  Device& device_;
  const Switches switches_;
  const File& file_;
  const Recipe& recipe_;
  const Batches& batches_;
  MessageScope errors_;

  trt::ParsedPlugins plugins_;
  std::optional<Calibrator> calibrator_;
  Owned<trt::IBuilder> builder_;
  Owned<trt::INetworkDefinition> network_;
  Owned<trt::IParser> parser_;  // It holds the network's weights.
  Owned<trt::ITimingCache> timings_;
  Owned<trt::IBuilderConfig> config_;
  std::vector<const trt::ITensor*> inputs_;  // In the recipe's order.
};

}  // namespace

std::shared_ptr<void> HoldBuilder() {
  static std::mutex mutex;
  static auto* latest = new std::weak_ptr<Held>;
  std::lock_guard lock(mutex);
  std::shared_ptr<Held> held = latest->lock();
  if (!held) *latest = held = std::make_shared<Held>();
  return held;
}

Status Build(Device& device, Switches switches, const File& file, const ReadVariable& read,
             const Batches& batches, Built& built) {
  for (const Port& input : file.recipe.inputs) {
    if (!input.range) return Invalid("its input ", input.name, " has no range of shapes");
  }
  TFTRT_TRY(CheckBatches(file.recipe, batches));
  TFTRT_TRY(trt::Load());
  const GpuInfo& gpu = device.gpu;
  built.host = {gpu.name, gpu.capability, trt::Attached()->version, switches.tf32,
                switches.deterministic};

  std::lock_guard lock(trt::BuildsOrCaptures());
  const auto held = std::static_pointer_cast<Held>(HoldBuilder());
  if (!held->builder) held->builder = trt::NewBuilder(trt::Logger()), held->ordinal = gpu.ordinal;
  const TimingFile kept(built.host, file.recipe.level);
  const WithPurpose timing(Purpose::kTimingTactics);
  try {
    return Job(device, switches, file, batches).Run(read, kept, held->timings[kept.name()], built);
  } catch (const std::exception& error) {  // The parser throws some of its errors.
    return Unsupported("TensorRT could not take it (", error.what(), ")");
  }
}

TFTRT_C_API void* tftrt_hold_engine_builder() { return new auto(HoldBuilder()); }

TFTRT_C_API void tftrt_release_engine_builder(void* held) {
  delete static_cast<std::shared_ptr<void>*>(held);
}

}  // namespace tftrt::engine
