#include "cc/core/log.h"

#include <cstdio>
#include <mutex>

namespace tftrt {
namespace {

constexpr size_t kMessagesKept = 64;

struct Messages {
  std::mutex mutex;
  std::vector<std::string> list;
};

Messages& TheMessages() {
  static auto* messages = new Messages;
  return *messages;
}

// Returns false for a repeat of the last message.
bool Append(const std::string& message) {
  Messages& messages = TheMessages();
  std::lock_guard lock(messages.mutex);
  if (!messages.list.empty() && messages.list.back() == message) return false;
  if (messages.list.size() == kMessagesKept) messages.list.erase(messages.list.begin());
  messages.list.push_back(message);
  return true;
}

}  // namespace

void Remember(std::string message) { Append(message); }

void LogError(const std::string& source, const Status& status) {
  const std::string message = source + ": " + status.message();
  if (Append(message)) std::fprintf(stderr, "tftrt_ops: %s\n", message.c_str());
}

std::vector<std::string> TakeMessages() {
  std::lock_guard lock(TheMessages().mutex);
  return std::exchange(TheMessages().list, {});
}

}  // namespace tftrt
