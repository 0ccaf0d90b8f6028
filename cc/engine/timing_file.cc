#include "cc/engine/timing_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>

namespace tftrt::engine {
namespace {

constexpr size_t kPrefixBytes = 8;
constexpr off_t kMostBytes = 64 << 20;  // Every build reads the file, so a larger one starts anew.
constexpr int kLockTries = 500, kMicrosecondsPerTry = 10'000;

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

std::string Folder() {
  if (const std::string chosen = Variable("TFTRT_OPS_TIMING_CACHE"); !chosen.empty()) {
    return chosen == "off" ? "" : chosen;
  }
  if (const std::string all = Variable("XDG_CACHE_HOME"); all[0] == '/') return all + "/tftrt_ops";
  const std::string home = Variable("HOME");
  return home[0] == '/' ? home + "/.cache/tftrt_ops" : "";
}

void MakeFolders(const std::string& path) {
  for (size_t end = 0; end != path.npos;) {
    mkdir(path.substr(0, end = path.find('/', end + 1)).c_str(), 0777);
  }
}

class Descriptor {
 public:
  // It does not wait if the path is a pipe.
  Descriptor(const std::string& path, int flags)
      : number_(open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK, 0666)) {}
  Descriptor(const Descriptor&) = delete;
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  // Until it is closed. It gives up on a process that has stopped while holding the lock.
  bool Lock() const {
    for (int tries = 0; tries < kLockTries; ++tries, usleep(kMicrosecondsPerTry)) {
      if (flock(number_, LOCK_EX | LOCK_NB) == 0) return true;
      if (errno != EWOULDBLOCK) break;
    }
    return false;
  }

  std::string Read() const {
    struct stat facts;
    if (fstat(number_, &facts) != 0 || facts.st_size > kMostBytes) return "";
    std::string bytes(facts.st_size, '\0');
    return read(number_, bytes.data(), bytes.size()) == facts.st_size ? bytes : "";
  }

  bool Write(std::string_view bytes) const {
    return write(number_, bytes.data(), bytes.size()) == static_cast<ssize_t>(bytes.size());
  }

 private:
  const int number_;
};

std::string PrefixOf(std::string_view timings) {
  const uint32_t checksum = Checksum(timings);
  return "TFTC" + std::string(reinterpret_cast<const char*>(&checksum), sizeof checksum);
}

}  // namespace

TimingFile::TimingFile(const Host& host, int level) : folder_(Folder()) {
  std::string gpu = host.gpu;
  std::replace_if(gpu.begin(), gpu.end(), [](unsigned char c) { return !std::isalnum(c); }, '_');
  name_ = Concat(gpu, "-sm", host.capability, "-trt", host.tensorrt, "-level", level,
                 host.tf32 ? "" : "-no_tf32", ".timings");
}

std::string TimingFile::Read() const {
  if (folder_.empty()) return "";
  const std::string bytes = Descriptor(folder_ + "/" + name_, O_RDONLY).Read();
  const std::string timings = bytes.substr(std::min(kPrefixBytes, bytes.size()));
  return bytes.substr(0, kPrefixBytes) == PrefixOf(timings) ? timings : "";
}

// Readers take no lock, since they see either the old file or the new one.
void TimingFile::Update(const std::function<std::string(std::string_view)>& merge) const {
  if (folder_.empty()) return;
  MakeFolders(folder_);
  const std::string path = folder_ + "/" + name_, draft = path + ".new";
  const Descriptor turn(path + ".lock", O_RDWR | O_CREAT);
  if (!turn.Lock()) return;
  const std::string latest = Read(), merged = merge(latest);
  if (merged.empty() || merged == latest) return;
  unlink(draft.c_str());  // One that a killed process left.
  if (!Descriptor(draft, O_WRONLY | O_CREAT | O_EXCL).Write(PrefixOf(merged) + merged) ||
      std::rename(draft.c_str(), path.c_str()) != 0) {
    unlink(draft.c_str());
  }
}

}  // namespace tftrt::engine
