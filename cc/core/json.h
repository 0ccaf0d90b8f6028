// Writes the JSON in which the C interface answers.
#pragma once

#include <cstdio>
#include <map>
#include <string>
#include <vector>

namespace tftrt {

class Json {
 public:
  using Array = std::vector<Json>;
  using Object = std::map<std::string, Json>;

  Json() : text_("null") {}
  Json(bool value) : text_(value ? "true" : "false") {}
  Json(int value) : text_(std::to_string(value)) {}
  Json(int64_t value) : text_(std::to_string(value)) {}
  Json(const char* value) : Json(std::string(value ? value : "")) {}
  Json(const std::string& value) : text_("\"") {
    for (unsigned char c : value) {
      char escape[8];
      std::snprintf(escape, sizeof(escape), c < 0x20 || c == '"' || c == '\\' ? "\\u%04x" : "%c",
                    c);
      text_ += escape;
    }
    text_ += '"';
  }
  template <class T>
  Json(const std::vector<T>& items) {
    for (const T& item : items) text_ += (text_.empty() ? "" : ",") + Json(item).text_;
    text_ = "[" + text_ + "]";
  }
  Json(const Object& members) {
    for (const auto& [key, value] : members) {
      text_ += (text_.empty() ? "" : ",") + Json(key).text_ + ":" + value.text_;
    }
    text_ = "{" + text_ + "}";
  }

  // The text, valid until this thread's next reply.
  const char* Reply() const {
    thread_local std::string held;
    held = text_;
    return held.c_str();
  }

 private:
  std::string text_;
};

}  // namespace tftrt
