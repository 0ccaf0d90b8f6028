#include "cc/engine/file.h"

#include <array>
#include <cstring>
#include <numeric>
#include <set>

#include "cc/core/json.h"
#include "cc/core/serialize.h"

namespace tftrt::engine {
namespace {

constexpr std::string_view kMagic = "TFTE";
constexpr size_t kTableOffset = 8, kRowBytes = 12;
constexpr size_t kLongestName = 4095;  // TensorRT's limit.
constexpr int64_t kMostCounts = 1 << 12;

template <class T>
T NumberAt(std::string_view bytes, size_t offset) {
  T number;
  std::memcpy(&number, bytes.data() + offset, sizeof number);
  return number;
}

// Takes typed fields by name. After a failure it gives empty values, and keeps the first reason.
class FieldReader {
 public:
  explicit FieldReader(Values values) : values_(std::move(values)) {}

  bool Has(const std::string& name) const { return values_.count(name); }

  template <class T>
  T Take(const std::string& name) {
    auto field = values_.extract(name);
    T* value = field ? std::get_if<T>(&field.mapped()) : nullptr;
    Require(value, name, "is missing or has the wrong type");
    return value ? std::move(*value) : T{};
  }

  int64_t Number(const std::string& name, int64_t most) {
    const auto number = Take<int64_t>(name);
    Require(number >= 0 && number <= most, name, "is out of range");
    return number;
  }

  Ints Numbers(const std::string& name, int64_t least = 0) {
    Ints numbers = Take<Ints>(name);
    for (int64_t n : numbers) Require(n >= least && n <= INT32_MAX, name, "is out of range");
    return numbers;
  }

  std::string Name(const std::string& name) {
    std::string text = Take<std::string>(name);
    Require(!text.empty() && text.size() <= kLongestName && text.find('\0') == text.npos, name,
            "is not a name");
    return text;
  }

  void Require(bool holds, const std::string& name, const char* otherwise) {
    if (!holds && status_.ok()) status_ = Invalid("its field '", name, "' ", otherwise);
  }

  Status Finish() const {
    if (!status_.ok() || values_.empty()) return status_;
    return Unsupported("its field '", values_.begin()->first, "' is unknown. Upgrade tftrt-ops");
  }

 private:
  Values values_;
  Status status_;
};

bool Ordered(const Ints& low, const Ints& high) {
  return std::equal(low.begin(), low.end(), high.begin(), high.end(), std::less_equal());
}

// -1 if it is too large for TensorRT.
int64_t Elements(const Ints& shape) {
  int64_t count = 1;
  for (int64_t size : shape) {
    if (size < 0 || size > INT32_MAX || (count *= size) > INT32_MAX) return -1;
  }
  return count;
}

Range ReadRange(FieldReader& fields, const std::string& at) {
  Range range{fields.Numbers(at + "min"), fields.Numbers(at + "max")};
  fields.Require(range.min.size() <= kMaxRank && Ordered(range.min, range.max), at + "max",
                 "does not bound a range of shapes");
  if (!fields.Has(at + "min_values")) return range;
  range.min_values = fields.Numbers(at + "min_values", INT32_MIN);
  range.max_values = fields.Numbers(at + "max_values", INT32_MIN);
  fields.Require(Ordered(range.min_values, range.max_values) && range.min == range.max &&
                     Elements(range.min) == static_cast<int64_t>(range.min_values.size()),
                 at + "max_values", "does not bound a range of values");
  return range;
}

std::vector<Port> ReadPorts(FieldReader& fields, const char* side, std::set<std::string>& names) {
  std::vector<Port> ports;
  for (std::string at; fields.Has((at = Concat(side, ".", ports.size(), ".")) + "name");) {
    Port& port = ports.emplace_back();
    port.name = fields.Name(at + "name");
    fields.Require(names.insert(port.name).second, at + "name", "repeats another");
    port.type = DTypeNamed(fields.Take<std::string>(at + "type")).value_or(DType::kInt8);
    fields.Require(
        port.type != DType::kInt8 && port.type != DType::kBFloat16 && port.type != DType::kFloat64,
        at + "type", "is not float32, float16, int32, int64 or bool");
    if (fields.Has(at + "min")) port.range = ReadRange(fields, at);
  }
  return ports;
}

// The file lists no ports for the counts, whose names follow from their numbers.
void ReadCounts(FieldReader& fields, Recipe& recipe, std::set<std::string>& names) {
  int64_t last = kNoCount;
  for (size_t i = 0; i < recipe.outputs.size(); ++i) {
    Port& port = recipe.outputs[i];
    const std::string at = Concat("output.", i, ".");
    if (fields.Has(at + "counts")) port.counts = fields.Numbers(at + "counts", kNoCount);
    if (fields.Has(at + "check")) port.check = fields.Number(at + "check", INT32_MAX);
    for (int64_t number : port.counts) last = std::max(last, number);
    last = std::max(last, port.check);
    fields.Require(port.counts.size() <= kMaxRank && last < kMostCounts, at + "counts",
                   "is out of range");
  }
  recipe.counts = std::min(last + 1, kMostCounts);
  for (size_t i = 0; i < recipe.counts; ++i) {
    const Port& port = recipe.outputs.emplace_back(Port{Concat("count_", i), DType::kInt32});
    fields.Require(names.insert(port.name).second, "output.0.counts", "repeats a port's name");
  }
}

std::vector<WeightRef> ReadWeights(FieldReader& fields) {
  std::vector<WeightRef> weights;
  for (std::string at; fields.Has((at = Concat("weight.", weights.size(), ".")) + "name");) {
    WeightRef weight{fields.Name(at + "name"), fields.Number(at + "variable", INT32_MAX),
                     fields.Numbers(at + "view"), fields.Numbers(at + "permutation"),
                     fields.Numbers(at + "shape")};
    Ints axes(weight.view.size()), sorted = weight.permutation;
    std::iota(axes.begin(), axes.end(), 0);
    std::sort(sorted.begin(), sorted.end());
    fields.Require(sorted == axes, at + "permutation", "does not permute the view");
    fields.Require(weight.shape.size() <= kMaxRank && Elements(weight.shape) >= 0 &&
                       Elements(weight.shape) == Elements(weight.view),
                   at + "shape", "does not suit the view");
    weights.push_back(std::move(weight));
  }
  return weights;
}

// Takes them from the start of `rest`. Their headers' checksums make this file's identify them too.
std::vector<std::string_view> ReadSpecialized(FieldReader& fields, std::string_view& rest) {
  std::vector<std::string_view> files;
  for (std::string at; fields.Has((at = Concat("specialized.", files.size(), ".")) + "size");) {
    const std::string_view found = rest.substr(0, fields.Number(at + "size", INT64_MAX));
    const uint32_t checksum = fields.Number(at + "checksum", UINT32_MAX);
    const bool is_right = found.size() >= kHeaderBytes &&
                          NumberAt<uint32_t>(found, kMagic.size()) == kFirstFileVersion &&
                          NumberAt<uint32_t>(found, kHeaderBytes - 4) == checksum;
    files.push_back(found.substr(0, is_right ? found.size() : 0));
    rest.remove_prefix(found.size());
  }
  return files;
}

Status ReadFields(FieldReader& fields, File& file, bool has_plan) {
  Recipe& recipe = file.recipe;
  std::set<std::string> names;
  recipe.inputs = ReadPorts(fields, "input", names);
  recipe.outputs = ReadPorts(fields, "output", names);
  fields.Require(!recipe.outputs.empty(), "output.0.name", "is missing");
  ReadCounts(fields, recipe, names);
  recipe.weights = ReadWeights(fields);
  recipe.precision = fields.Take<std::string>("precision");
  fields.Require(std::set<std::string>{"FP32", "FP16", "INT8"}.count(recipe.precision), "precision",
                 "is not FP32, FP16 or INT8");
  recipe.level = fields.Number("level", 5);
  recipe.workspace = fields.Number("workspace", INT64_MAX);
  recipe.replayable = fields.Number("replayable", 1);
  if (has_plan) {
    file.built_for = {fields.Take<std::string>("host.gpu"),
                      fields.Number("host.capability", INT32_MAX),
                      fields.Number("host.tensorrt", INT32_MAX), fields.Number("host.tf32", 1) != 0,
                      fields.Number("host.deterministic", 1) != 0};
    for (const Port& input : recipe.inputs) {
      fields.Require(input.range.has_value(), "host.gpu", "comes with no range of shapes");
    }
  }
  return fields.Finish();
}

}  // namespace

uint32_t Checksum(std::string_view bytes) {
  // tables[k][b] is the remainder of the byte b followed by k zeros.
  static const auto tables = [] {
    std::array<std::array<uint32_t, 256>, 8> made;
    for (uint32_t byte = 0; byte < 256; ++byte) {
      uint32_t crc = byte;
      for (auto& table : made) {
        for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
        table[byte] = crc;
      }
    }
    return made;
  }();
  uint32_t crc = ~0u;
  for (; bytes.size() >= 8; bytes.remove_prefix(8)) {
    const uint64_t word = NumberAt<uint64_t>(bytes, 0) ^ std::exchange(crc, 0);
    for (int i = 0; i < 8; ++i) crc ^= tables[7 - i][word >> 8 * i & 0xff];
  }
  for (uint8_t byte : bytes) crc = crc >> 8 ^ tables[0][(crc ^ byte) & 0xff];
  return ~crc;
}

Status Parse(std::string_view bytes, File& file) {
  if (bytes.substr(0, kMagic.size()) != kMagic) return Invalid("it is not an engine's file");
  if (bytes.size() < kHeaderBytes) return Invalid("it is cut short");
  const auto version = NumberAt<uint32_t>(bytes, kMagic.size());
  if (version < kFirstFileVersion || version > kFileVersion) {
    return Unsupported("it is in format version ", version, ", and this build reads up to ",
                       kFileVersion, ". Upgrade tftrt-ops");
  }
  if (Checksum(bytes.substr(0, kHeaderBytes - 4)) != NumberAt<uint32_t>(bytes, kHeaderBytes - 4)) {
    return Invalid("its header fails its checksum");
  }

  std::string_view rest = bytes.substr(kHeaderBytes), fields;
  size_t row = kTableOffset;
  uint64_t size = 0;
  auto take = [&](const char* name, std::string_view& section) {
    size = NumberAt<uint64_t>(bytes, row);
    const auto checksum = NumberAt<uint32_t>(bytes, row + sizeof size);
    row += kRowBytes;
    const std::string_view found = rest.substr(0, size);
    rest.remove_prefix(found.size());
    if (found.size() < size) return Invalid("its ", name, " is cut short");
    if (Checksum(found) != checksum) return Invalid("its ", name, " fails its checksum");
    section = found;
    return Ok();
  };
  TFTRT_TRY(take("recipe", fields));
  TFTRT_TRY(take("ONNX model", file.onnx));
  TFTRT_TRY(take("calibration", file.calibration));
  file.plan_damage = take("plan", file.plan);
  TFTRT_TRY(Deserialize(fields, file.recipe.name, file.fields));
  FieldReader reader(file.fields);
  if (version > kFirstFileVersion) file.specialized = ReadSpecialized(reader, rest);
  if (!rest.empty()) return Invalid(rest.size(), " bytes follow its end");
  return ReadFields(reader, file, /*has_plan=*/size > 0);
}

// Answers {error}, or {name, fields} and the [offset, size] of the onnx, calibration and plan,
// and of each specialized file.
TFTRT_C_API const char* tftrt_parse_engine_file(const char* bytes, size_t size) {
  File file;
  Status status = Parse({bytes, size}, file);
  if (status.ok()) status = file.plan_damage;
  if (!status.ok()) return Json(Json::Object{{"error", status.message()}}).Reply();
  Json::Object fields;
  for (const auto& [name, value] : file.fields) {
    if (const auto* number = std::get_if<int64_t>(&value)) fields[name] = *number;
    if (const auto* text = std::get_if<std::string>(&value)) fields[name] = *text;
    if (const auto* numbers = std::get_if<Ints>(&value)) fields[name] = *numbers;
  }
  auto span = [&](std::string_view part) {
    return Ints{part.data() - bytes, int64_t(part.size())};
  };
  std::vector<Ints> specialized;
  for (std::string_view each : file.specialized) specialized.push_back(span(each));
  return Json(Json::Object{{"specialized", specialized},
                           {"name", file.recipe.name},
                           {"fields", fields},
                           {"onnx", span(file.onnx)},
                           {"calibration", span(file.calibration)},
                           {"plan", span(file.plan)}})
      .Reply();
}

}  // namespace tftrt::engine
