// Keeps the timings of TensorRT's builder between processes. docs/formats.md gives the layout.
#pragma once

#include <functional>

#include "cc/engine/file.h"

namespace tftrt::engine {

// A cache only saves time, so nothing here fails. Any number of processes may share a file.
class TFTRT_API TimingFile {
 public:
  // A lower level tries fewer kernels, so its choices must not stand for a higher one's.
  TimingFile(const Host& host, int level);

  const std::string& name() const { return name_; }

  // Empty if the cache is off, or the file is missing or damaged.
  std::string Read() const;

  // Replaces the timings by what `merge` makes of them. Processes take turns at this.
  void Update(const std::function<std::string(std::string_view latest)>& merge) const;

 private:
  std::string name_, folder_;  // The folder is empty if the cache is off.
};

}  // namespace tftrt::engine
