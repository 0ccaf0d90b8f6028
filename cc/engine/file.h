// The one file that an engine keeps among a model's assets. docs/formats.md gives the layout.
#pragma once

#include "cc/core/attributes.h"
#include "cc/core/dtype.h"
#include "cc/core/shape.h"

namespace tftrt::engine {

// The second adds specialized engines.
inline constexpr uint32_t kFirstFileVersion = 1, kFileVersion = 2;

// The header holds every section's checksum, so it identifies a file.
inline constexpr size_t kHeaderBytes = 60;

// The shapes that an input may have, and its values if they decide a shape.
struct Range {
  Ints min, max;
  Ints min_values, max_values;  // Empty if not known.
};

inline constexpr int64_t kNoCount = -1;

struct Port {
  std::string name;  // In the ONNX model.
  DType type;        // Outside the engine. Inside, int64 is int32.
  std::optional<Range> range;

  // An output may be padded. Its elements are then at the start of its memory, and this has, for
  // each axis, the number of the count that is its true length, or kNoCount.
  Ints counts;
  int64_t check = kNoCount;  // The number of a count that is negative if the output is not right.
};

// An initializer: the variable is reshaped to `view`, transposed, and reshaped to `shape`.
struct WeightRef {
  std::string name;
  int64_t variable;
  Ints view, permutation, shape;
};

struct Recipe {
  std::string name;
  std::vector<Port> inputs, outputs;
  size_t counts = 0;  // So many of the outputs, at their end, are int32 scalars for the op itself.
  std::vector<WeightRef> weights;
  std::string precision;
  int64_t level = 0, workspace = 0;
  bool replayable = false;
};

// What a plan depends on.
struct Host {
  std::string gpu;
  int64_t capability = 0, tensorrt = 0;
  bool tf32 = false, deterministic = false;
};

// The views point into the bytes that were parsed.
struct File {
  Values fields;
  Recipe recipe;
  Host built_for;
  std::string_view onnx, calibration, plan;
  Status plan_damage;  // All else is still of use, to build another.
  // The files of the engines for exact shapes, not yet parsed. One with a wrong header is empty.
  std::vector<std::string_view> specialized;
};

// Safe on any bytes.
TFTRT_API Status Parse(std::string_view bytes, File& file);

// The CRC-32 of zlib.
TFTRT_API uint32_t Checksum(std::string_view bytes);

}  // namespace tftrt::engine
