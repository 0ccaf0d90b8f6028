// Gives Python a timing file, in which any text stands for the timings.
#include "cc/engine/timing_file.h"

using tftrt::engine::TimingFile;

static TimingFile FileOf(const char* gpu, int level) {
  return TimingFile({gpu, 90, 8601, /*tf32=*/true}, level);
}

extern "C" void add(const char* gpu, int level, const char* text) {
  FileOf(gpu, level).Update([&](std::string_view latest) { return std::string(latest) + text; });
}

extern "C" const char* timings(const char* gpu, int level) {
  thread_local std::string held;
  return (held = FileOf(gpu, level).Read()).c_str();
}
