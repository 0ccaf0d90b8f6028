// The plugin methods that only TensorRT's builder calls, and that Python therefore cannot reach.
// test_plugins.py runs it once for each test, with the name of the test.
#include <cstring>
#include <iostream>

#include "cc/core/log.h"
#include "cc/core/registry.h"
#include "cc/core/serialize.h"
#include "cc/tensorrt/creator.h"
#include "cc/tensorrt/plugin.h"
#include "tests/native/fake_expressions.h"

#define EXPECT(...)                                                \
  if (!(__VA_ARGS__)) {                                            \
    std::cerr << "line " << __LINE__ << ": " #__VA_ARGS__ << '\n'; \
    std::exit(1);                                                  \
  }

namespace tftrt::trt {
namespace {

using Sizes = std::vector<double>;
using Descriptors = std::vector<PluginTensorDesc>;
using Format = TensorFormat;

constexpr DataType kFloat = DataType::kFLOAT, kHalf = DataType::kHALF, kInt = DataType::kINT32;
constexpr int64_t kOne = 1;

PluginPtr Restore(const char* op, const std::string& bytes) {
  const std::unique_ptr<IPluginCreator> creator(NewCreator(*FindOp(op)));
  return PluginPtr(creator->deserializePlugin("test", bytes.data(), bytes.size()));
}

PluginPtr Make(const char* op, const Values& values) {
  PluginPtr plugin = Restore(op, Serialize(op, values));
  EXPECT(plugin);
  return plugin;
}

std::string Stored(const IPluginV2& plugin) {
  std::string bytes(plugin.getSerializationSize(), '\0');
  plugin.serialize(bytes.data());
  return bytes;
}

IPluginV2DynamicExt& Dynamic(const PluginPtr& plugin) {
  EXPECT(plugin->getTensorRTVersion() >> 24 == int(PluginVersion::kV2_DYNAMICEXT));
  return static_cast<IPluginV2DynamicExt&>(*plugin);
}

IPluginV2IOExt& Implicit(const PluginPtr& plugin) {
  EXPECT(plugin->getTensorRTVersion() >> 24 == int(PluginVersion::kV2_IOEXT));
  return static_cast<IPluginV2IOExt&>(*plugin);
}

std::optional<MessageScope> scope(std::in_place);

// What was logged since the last call.
std::string TakeLog() {
  const std::string line = scope->Summary("");
  scope.emplace();
  return line;
}

bool Logged(const char* text) { return TakeLog().find(text) != std::string::npos; }

// Negative sizes are those known only at run time, as in FakeExpressions.
std::optional<Sizes> Output(const PluginPtr& plugin, int index,
                            const std::vector<std::vector<int32_t>>& inputs) {
  FakeExpressions expressions;
  std::vector<DimsExprs> in;
  for (const auto& sizes : inputs) in.push_back(expressions.Shape(sizes));
  const DimsExprs out =
      Dynamic(plugin).getOutputDimensions(index, in.data(), in.size(), expressions.builder());
  return out.nbDims < 0 ? std::nullopt : std::optional(FakeExpressions::Sizes(out));
}

PluginTensorDesc Image(DataType type, Format format = Format::kLINEAR, int channels = 16) {
  return {{4, {-1, channels, 9, 9}}, type, format, 1};
}

// For an op with one output. TensorRT asks about each port in turn.
bool Takes(const PluginPtr& plugin, const Descriptors& ports) {
  for (size_t i = 0; i < ports.size(); ++i) {
    if (!Dynamic(plugin).supportsFormatCombination(i, ports.data(), ports.size() - 1, 1)) {
      return false;
    }
  }
  return true;
}

bool TakesBoth(const PluginPtr& plugin, const PluginTensorDesc& port) {
  return Takes(plugin, {port, port});
}

void PoolingSizesFollowRunTimeSizes() {
  Values values{{"ksize", Ints{3}}, {"strides", Ints{2}}};
  EXPECT(Output(Make("TftrtPool2D", values), 0, {{-5, 8, -12, 9}}) == Sizes{-5, 8, -5, 4});
  values["ceil_mode"] = kOne;
  EXPECT(Output(Make("TftrtPool2D", values), 0, {{-5, 8, -12, 9}}) == Sizes{-5, 8, -6, 4});
  values["adaptive"] = kOne;
  EXPECT(Output(Make("TftrtPool2D", values), 0, {{-5, 8, -12, 9}}) == Sizes{-5, 8, 3, 3});
}

void BoundedOutputsHaveRoomForEveryElement() {
  const PluginPtr nonzero = Make("TftrtNonzero", {});
  EXPECT(Output(nonzero, 0, {{-5, 7}}) == Sizes{-35, 2});
  EXPECT(Output(nonzero, 1, {{-5, 7}}) == Sizes{});
  const PluginPtr unique = Make("TftrtUnique", {{"size", int64_t{4}}});
  EXPECT(Output(unique, 0, {{-5, 7}}) == Sizes{4});
  EXPECT(Output(unique, 2, {{-5, 7}}) == Sizes{-35});
}

void BadShapesAreRefusedWithAReason() {
  EXPECT(!Output(Make("TftrtPool2D", {{"ksize", Ints{2}}}), 0, {{4, 4}}));
  EXPECT(Logged("must have rank 4"));
  EXPECT(!Output(Make("TftrtNonzero", {}), 0, {{1 << 16, 1 << 16}}));
  EXPECT(Logged("too large for TensorRT"));
}

void ElementwiseOpsTakeUnpaddedVectorFormats() {
  const PluginPtr plugin = Make("TftrtIncrement", {{"T", std::string("float32")}});
  EXPECT(TakesBoth(plugin, Image(kFloat)));
  EXPECT(TakesBoth(plugin, Image(kHalf, Format::kHWC8)));
  EXPECT(TakesBoth(plugin, Image(kHalf, Format::kCHW2)));
  EXPECT(!TakesBoth(plugin, Image(kHalf, Format::kHWC8, 12)));
  EXPECT(!TakesBoth(plugin, Image(kHalf, Format::kHWC8, -1)));
  EXPECT(!TakesBoth(plugin, Image(kInt)));
  EXPECT(!Takes(plugin, {Image(kHalf), Image(kFloat)}));
  EXPECT(!Takes(plugin, {Image(kHalf, Format::kHWC8), Image(kHalf)}));
}

void PoolingTakesChannelsLastOnlyForNchw() {
  Values values{{"T", std::string("float32")}, {"ksize", Ints{1}}};
  EXPECT(TakesBoth(Make("TftrtPool2D", values), Image(kHalf, Format::kHWC8)));
  EXPECT(!TakesBoth(Make("TftrtPool2D", values), Image(kHalf, Format::kCHW2)));
  values["data_format"] = std::string("NHWC");
  EXPECT(!TakesBoth(Make("TftrtPool2D", values), Image(kHalf, Format::kHWC8)));
}

void ExactOpsKeepFloat32() {
  const PluginPtr plugin = Make("TftrtUnique", {{"T", std::string("float32")}});
  const PluginTensorDesc exact = Image(kFloat), rounded = Image(kHalf);
  EXPECT(Dynamic(plugin).supportsFormatCombination(0, &exact, 1, 5));
  EXPECT(!Dynamic(plugin).supportsFormatCombination(0, &rounded, 1, 5));
}

void TypesAreLearnedFromTheNetwork() {
  const PluginPtr plugin = Make("TftrtScatterElements", {});
  const DataType types[] = {kInt, kInt, kInt};
  EXPECT(Dynamic(plugin).getOutputDataType(0, types, 3) == kInt);
  const PluginPtr restored = Restore("TftrtScatterElements", Stored(*plugin));
  EXPECT(Takes(restored, Descriptors(4, Image(kInt))));
  EXPECT(!Takes(restored, {Image(kFloat), Image(kInt), Image(kFloat), Image(kFloat)}));

  const PluginPtr fractional = Make("TftrtIncrement", {{"inc", 0.5}});
  Dynamic(fractional).getOutputDataType(0, types, 1);
  EXPECT(Logged("inc") && !TakesBoth(fractional, Image(kInt)));
}

void ImplicitBatchHidesAxisZero() {
  const Dims image{3, {8, 12, 9}};
  const Dims pooled = Make("TftrtPool2D", {{"ksize", Ints{3}}, {"_implicit_batch", kOne}})
                          ->getOutputDimensions(0, &image, 1);
  EXPECT(Ints(pooled.d, pooled.d + pooled.nbDims) == Ints{8, 4, 3});
  const PluginPtr nonzero = Make("TftrtNonzero", {{"_implicit_batch", kOne}});
  EXPECT(nonzero->getOutputDimensions(0, &image, 1).nbDims == -1);
  EXPECT(Logged("use_dynamic_shape=True"));
}

void ImplicitBatchStoresItsConfiguration() {
  const char* op = "TftrtScatterElements";
  const PluginPtr plugin = Make(op, {{"T", std::string("float32")},
                                     {"axis", kOne},
                                     {"reduction", std::string("mean")},
                                     {"_implicit_batch", kOne}});
  EXPECT(plugin->enqueue(1, nullptr, nullptr, nullptr, nullptr) != 0 && Logged("never configured"));

  const PluginTensorDesc data{{1, {50}}, kHalf, Format::kLINEAR, 1};
  const PluginTensorDesc in[] = {data, {{1, {50}}, kInt, Format::kLINEAR, 1}, data};
  const std::string before = Stored(*plugin);
  Implicit(plugin).configurePlugin(in, 3, &data, 1);
  const std::string after = Stored(*plugin);
  EXPECT(after != before);

  const PluginPtr restored = Restore(op, after), clone(plugin->clone());
  for (const IPluginV2* copy : {restored.get(), clone.get()}) {
    EXPECT(copy && Stored(*copy) == after);
    EXPECT(copy->getWorkspaceSize(64) == plugin->getWorkspaceSize(64));
  }
  EXPECT(TakeLog().empty());
  if (FindOp(op)->has_gpu_kernel) EXPECT(restored->getWorkspaceSize(64) >= 64 * 50 * sizeof(float));
}

void DamagedConfigurationsAreRefused() {
  for (const Ints& ports : {Ints{0, 0, 0}, Ints{0, 0, 0, 9}, Ints{0, 0, 0, 1, 5},
                            Ints{0, 0, 0, 1, -5, 0, 0, 0, 1, 5}}) {
    const Values values{{"_implicit_batch", kOne}, {"_ports", ports}};
    EXPECT(!Restore("TftrtIncrement", Serialize("TftrtIncrement", values)) && Logged("_ports"));
  }
}

void AProgramDecidesPortsShapesAndWorkspace() {
  const std::string program =
      "cuda_op 1 test\ninput x float32 4\noutput y float32 2\nmost 1 0.1\nshape 0.0,2,* 0.1\n"
      "variant float32\nworkspace 0.*,4,*\nptx 1\n\n";
  const PluginPtr exact = Make("TftrtCudaOp", {{"program", program}});
  EXPECT(Dynamic(exact).getOutputDataType(0, &kFloat, 1) == kFloat);
  EXPECT(Output(exact, 0, {{-5, 8, 3, 3}}) == Sizes{-10, 8});
  EXPECT(!Output(exact, 0, {{-5, 0, 3, 3}}) && Logged("1 must be at most 0"));
  EXPECT(TakesBoth(exact, Image(kFloat)) && !TakesBoth(exact, Image(kHalf)));

  const PluginPtr either =
      Make("TftrtCudaOp", {{"program", program + "variant float16\nptx 1\n\n"}});
  EXPECT(TakesBoth(either, Image(kHalf)) && !Takes(either, {Image(kHalf), Image(kFloat)}));
  for (DataType type : {kFloat, kHalf}) {
    const PluginTensorDesc in{{4, {4, 16, 8, 8}}, type, Format::kLINEAR, 1};
    const size_t bytes = Dynamic(either).getWorkspaceSize(&in, 1, &in, 1);
    EXPECT(bytes == (type == kFloat ? 4 * 4096 + Arena::kAlignment : 0));
  }
}

void ATensorIsReadOnlyAsItsOwnType() {
  int32_t word = 0;
  const Tensor tensor{&word, DType::kInt32, {1}};
  EXPECT(tensor.as<const int32_t>() && tensor.as<uint32_t>() && tensor.as<char>());
  std::string message;
  try {
    tensor.as<const float>();
  } catch (const std::exception& error) {
    message = error.what();
  }
  EXPECT(message.find("asked for float32, and the tensor holds int32") != message.npos);
}

#define TEST(function) {#function, function}
const std::map<std::string, void (*)()> kTests = {
    TEST(PoolingSizesFollowRunTimeSizes),         TEST(BoundedOutputsHaveRoomForEveryElement),
    TEST(BadShapesAreRefusedWithAReason),         TEST(ElementwiseOpsTakeUnpaddedVectorFormats),
    TEST(PoolingTakesChannelsLastOnlyForNchw),    TEST(ExactOpsKeepFloat32),
    TEST(TypesAreLearnedFromTheNetwork),          TEST(ImplicitBatchHidesAxisZero),
    TEST(ImplicitBatchStoresItsConfiguration),    TEST(DamagedConfigurationsAreRefused),
    TEST(AProgramDecidesPortsShapesAndWorkspace), TEST(ATensorIsReadOnlyAsItsOwnType),
};

}  // namespace
}  // namespace tftrt::trt

int main(int, char** argv) { tftrt::trt::kTests.at(argv[1])(); }
