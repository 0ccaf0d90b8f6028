// Parses a damaged engine file, and then uses what was accepted as a build would.
//
// Random bytes never pass a checksum. So unless its first byte is zero, an input is only the fields
// of a recipe, and a sound file is made around them. seeds.py writes valid ones.
#include <cstring>

#include "cc/engine/weights.h"

namespace tftrt::engine {
namespace {

constexpr int64_t kMostElements = 1 << 12;

template <class T>
void Put(std::string& bytes, T number) {
  bytes.append(reinterpret_cast<const char*>(&number), sizeof number);
}

std::string Around(std::string_view fields, bool with_plan) {
  const std::string_view sections[] = {fields, "onnx", "", with_plan ? "plan" : ""};
  std::string bytes = "TFTE";
  Put(bytes, kFileVersion);
  for (std::string_view section : sections) {
    Put<uint64_t>(bytes, section.size());
    Put(bytes, Checksum(section));
  }
  Put(bytes, Checksum(bytes));
  for (std::string_view section : sections) bytes += section;
  return bytes;
}

void Require(bool holds) {
  if (!holds) __builtin_trap();
}

void Use(const File& file) {
  for (std::string_view bytes : file.specialized) {
    File inner;
    if (Parse(bytes, inner).ok()) Require(inner.specialized.empty()), Use(inner);
  }
  for (const Port& input : file.recipe.inputs) {
    Require(input.range || file.plan.empty());
    if (!input.range) continue;
    Require(input.range->min.size() == input.range->max.size());
    Require(input.range->min.size() <= kMaxRank);
    Require(input.range->min_values.size() == input.range->max_values.size());
  }
  for (const WeightRef& weight : file.recipe.weights) {
    int64_t count = 1;
    for (int64_t size : weight.shape) count *= size;
    auto read = [&](int index, Variable& variable) {
      variable.type = DType(index % kDTypeCount);
      variable.bytes.assign(std::min(count, kMostElements) * SizeOf(variable.type), 'w');
      return Ok();
    };
    std::string model(file.onnx);
    const Status status = AppendWeights({weight}, read, model);
    Require(!status.ok() || count <= kMostElements);
  }
}

}  // namespace
}  // namespace tftrt::engine

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace tftrt::engine;
  if (size == 0) return 0;
  const std::string_view rest(reinterpret_cast<const char*>(data) + 1, size - 1);
  const std::string text = data[0] ? Around(rest, data[0] % 2) : std::string(rest);
  const std::vector<char> exact(text.begin(), text.end());  // So that ASan sees a read past it.
  File file;
  if (Parse({exact.data(), exact.size()}, file).ok()) Use(file);
  return 0;
}
