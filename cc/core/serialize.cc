#include "cc/core/serialize.h"

namespace tftrt {
namespace {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the format is little-endian");

constexpr std::string_view kMagic = "TFTO";

template <class T>
std::string_view BytesOf(const T& value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return {reinterpret_cast<const char*>(&value), sizeof(T)};
  } else {
    return {reinterpret_cast<const char*>(value.data()), value.size() * sizeof(value[0])};
  }
}

void PutCount(std::string& out, size_t count) { out += BytesOf(static_cast<uint32_t>(count)); }

void PutBlock(std::string& out, std::string_view block) {
  PutCount(out, block.size());
  out += block;
}

class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  size_t left() const { return rest_.size(); }

  Status Take(size_t size, std::string_view& bytes) {
    if (size > left()) return Invalid("the serialized plugin is cut short");
    bytes = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return Ok();
  }
  Status Count(uint32_t& count) {
    std::string_view bytes;
    TFTRT_TRY(Take(sizeof(count), bytes));
    memcpy(&count, bytes.data(), sizeof(count));
    return Ok();
  }
  Status Block(std::string_view& block) {
    uint32_t size;
    TFTRT_TRY(Count(size));
    return Take(size, block);
  }

 private:
  std::string_view rest_;
};

template <class T>
std::optional<Value> Decode(std::string_view payload) {
  T value{};
  if constexpr (std::is_arithmetic_v<T>) {
    if (payload.size() != sizeof(T)) return std::nullopt;
    memcpy(&value, payload.data(), sizeof(T));
  } else {
    if (payload.size() % sizeof(value[0])) return std::nullopt;
    value.resize(payload.size() / sizeof(value[0]));
    if (!payload.empty()) memcpy(value.data(), payload.data(), payload.size());
  }
  return value;
}

constexpr std::optional<Value> (*kDecoders[])(std::string_view) = {
    Decode<int64_t>, Decode<double>, Decode<std::string>, Decode<Ints>, Decode<Floats>};
static_assert(std::size(kDecoders) == std::variant_size_v<Value>);

}  // namespace

std::string Serialize(const std::string& op_name, const Values& values) {
  std::string out(kMagic);
  PutCount(out, kFormatVersion);
  PutBlock(out, op_name);
  PutCount(out, values.size());
  for (const auto& [name, value] : values) {
    PutBlock(out, name);
    PutCount(out, value.index());
    std::visit([&](const auto& held) { PutBlock(out, BytesOf(held)); }, value);
  }
  return out;
}

namespace {

Status Read(Reader& reader, std::string& op_name, Values& values) {
  std::string_view magic, name, payload;
  uint32_t version, count, type;
  TFTRT_TRY(reader.Take(kMagic.size(), magic));
  if (magic != kMagic) return Invalid("these bytes are not a serialized tftrt_ops plugin");
  TFTRT_TRY(reader.Count(version));
  if (version != kFormatVersion) {
    return Unsupported("the plugin was serialized in format version ", version,
                       ", and this build reads version ", kFormatVersion, ". Upgrade tftrt-ops");
  }
  TFTRT_TRY(reader.Block(name));
  op_name = name;
  TFTRT_TRY(reader.Count(count));
  values.clear();
  for (uint32_t i = 0; i < count; ++i) {
    TFTRT_TRY(reader.Block(name));
    TFTRT_TRY(reader.Count(type));
    TFTRT_TRY(reader.Block(payload));
    if (type >= std::size(kDecoders)) return Invalid("field '", name, "' has unknown type ", type);
    std::optional<Value> value = kDecoders[type](payload);
    if (!value) return Invalid("field '", name, "' cannot be ", payload.size(), " bytes long");
    if (!values.emplace(name, std::move(*value)).second) {
      return Invalid("field '", name, "' appears twice");
    }
  }
  return Ok();
}

}  // namespace

Status Deserialize(std::string_view bytes, std::string& op_name, Values& values) {
  Reader reader(bytes);
  TFTRT_TRY(Read(reader, op_name, values));
  return reader.left() ? Invalid(reader.left(), " bytes follow the serialized plugin") : Ok();
}

std::vector<std::string_view> FindSerialized(std::string_view buffer) {
  std::vector<std::string_view> found;
  for (size_t at = 0; (at = buffer.find(kMagic, at)) != buffer.npos; ++at) {
    const std::string_view rest = buffer.substr(at);
    Reader reader(rest);
    std::string name;
    Values values;
    const Status status = Read(reader, name, values);
    // Weights can spell the magic number by chance, but hardly with a small version after it.
    const bool later_format = status.code() == Status::Code::kUnsupported && rest[4] != 0 &&
                              rest.substr(5, 3) == std::string_view("\0\0\0", 3);
    if (status.ok() || later_format) found.push_back(rest.substr(0, rest.size() - reader.left()));
  }
  return found;
}

}  // namespace tftrt
