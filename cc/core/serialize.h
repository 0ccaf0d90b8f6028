// The bytes that a plugin leaves in an engine. docs/formats.md gives the layout.
#pragma once

#include "cc/core/attributes.h"

namespace tftrt {

inline constexpr uint32_t kFormatVersion = 1;

TFTRT_API std::string Serialize(const std::string& op_name, const Values& values);

// Safe on any bytes.
TFTRT_API Status Deserialize(std::string_view bytes, std::string& op_name, Values& values);

// The serialized plugins inside a larger buffer, such as an engine. Of one in a later format, only
// the header is given, which Deserialize refuses by its version.
TFTRT_API std::vector<std::string_view> FindSerialized(std::string_view buffer);

}  // namespace tftrt
