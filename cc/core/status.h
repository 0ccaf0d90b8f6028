#pragma once

#include <sstream>
#include <string>
#include <utility>

namespace tftrt {

template <class... Parts>
std::string Concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

// Success, or the reason for a failure. Adapters add the op's name to the message.
class [[nodiscard]] Status {
 public:
  enum class Code { kOk, kInvalid, kUnsupported, kInternal };

  Status() = default;
  Status(Code code, std::string message) : code_(code), message_(std::move(message)) {}

  bool ok() const { return code_ == Code::kOk; }
  Code code() const { return code_; }
  const std::string& message() const { return message_; }

 private:
  Code code_ = Code::kOk;
  std::string message_;
};

inline Status Ok() { return {}; }

// The caller's arguments are wrong.
template <class... Parts>
Status Invalid(const Parts&... parts) {
  return {Status::Code::kInvalid, Concat(parts...)};
}

// The arguments are right, but this device, mode or build cannot serve them.
template <class... Parts>
Status Unsupported(const Parts&... parts) {
  return {Status::Code::kUnsupported, Concat(parts...)};
}

template <class... Parts>
Status Internal(const Parts&... parts) {
  return {Status::Code::kInternal, Concat(parts...)};
}

}  // namespace tftrt

#define TFTRT_TRY(...)                                                                         \
  do {                                                                                         \
    if (::tftrt::Status tftrt_status = (__VA_ARGS__); !tftrt_status.ok()) return tftrt_status; \
  } while (false)
