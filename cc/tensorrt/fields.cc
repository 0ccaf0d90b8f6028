#include "cc/tensorrt/fields.h"

#include <algorithm>
#include <limits>

namespace tftrt::trt {
namespace {

// Calls `body` with the element type of a numeric field.
template <class Body>
Status DispatchField(const PluginField& field, Body&& body) {
  switch (field.type) {
    case PluginFieldType::kFLOAT16:
      return body(Half{});
    case PluginFieldType::kFLOAT32:
      return body(float{});
    case PluginFieldType::kFLOAT64:
      return body(double{});
    case PluginFieldType::kINT8:
      return body(int8_t{});
    case PluginFieldType::kINT16:
      return body(int16_t{});
    case PluginFieldType::kINT32:
      return body(int32_t{});
    default:
      return Invalid("field '", field.name, "' has a type that is neither a number nor text");
  }
}

Status ReadField(const PluginField& field, Value& value) {
  const char* bytes = static_cast<const char*>(field.data);
  if (field.type == PluginFieldType::kCHAR) {
    value = std::string(bytes, std::find(bytes, bytes + field.length, '\0'));
    return Ok();
  }
  return DispatchField(field, [&](auto item) {
    std::conditional_t<std::is_integral_v<decltype(item)>, Ints, Floats> items;
    for (size_t i = 0; i < static_cast<size_t>(field.length); ++i) {
      memcpy(&item, bytes + i * sizeof(item), sizeof(item));
      items.push_back(item);
    }
    value = std::move(items);
    return Ok();
  });
}

}  // namespace

const char* Name(PluginFieldType type) {
  constexpr const char* kNames[] = {"float16", "float32", "float64", "int8",
                                    "int16",   "int32",   "char"};
  return static_cast<size_t>(type) < std::size(kNames) ? kNames[static_cast<int>(type)] : "unknown";
}

Status ReadFields(const PluginFieldCollection* fields, Values& values) {
  if (!fields || fields->nbFields == 0) return Ok();
  if (fields->nbFields < 0 || !fields->fields) return Invalid("the field collection is malformed");
  for (int i = 0; i < fields->nbFields; ++i) {
    const PluginField& field = fields->fields[i];
    if (!field.name) return Invalid("field ", i, " has no name");
    if (field.length < 0) return Invalid("field '", field.name, "' has length ", field.length);
    if (field.data) TFTRT_TRY(ReadField(field, values[field.name]));
  }
  return Ok();
}

Status WriteField(const Value& value, PluginField& field, std::vector<char>& storage) {
  const Status mismatch =
      Invalid("field '", field.name, "' is ", Name(field.type), " and cannot hold ", ToText(value));
  const auto* text = std::get_if<std::string>(&value);
  if (bool(text) != (field.type == PluginFieldType::kCHAR)) return mismatch;
  if (text) {
    storage.assign(text->c_str(), text->c_str() + text->size() + 1);
    field.length = static_cast<int32_t>(text->size());
  } else {
    Floats items;  // A double holds every value that an integer field can.
    bool integral = false;
    if (const auto* one = std::get_if<int64_t>(&value)) items = {double(*one)}, integral = true;
    if (const auto* all = std::get_if<Ints>(&value))
      items = {all->begin(), all->end()}, integral = true;
    if (const auto* one = std::get_if<double>(&value)) items = {*one};
    if (const auto* all = std::get_if<Floats>(&value)) items = *all;
    TFTRT_TRY(DispatchField(field, [&](auto tag) {
      using T = decltype(tag);
      storage.resize(items.size() * sizeof(T) + 1);
      for (size_t i = 0; i < items.size(); ++i) {
        if constexpr (std::is_integral_v<T>) {
          using Limits = std::numeric_limits<T>;
          if (!integral || items[i] < Limits::min() || items[i] > Limits::max()) return mismatch;
        }
        const T item(static_cast<Wide<T>>(items[i]));
        memcpy(&storage[i * sizeof(T)], &item, sizeof(T));
      }
      return Ok();
    }));
    field.length = static_cast<int32_t>(items.size());
  }
  field.data = storage.data();
  return Ok();
}

}  // namespace tftrt::trt
