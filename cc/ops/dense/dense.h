// leaky_relu(concat(x, more) @ kernel + bias), for narrow layers between other plugins.
#pragma once

#include "cc/core/define.h"
#include "cc/ops/common/leaky.h"

namespace tftrt {

// Every axis but the last counts rows. `more` is read only if `joined`. Sums are in float32.
struct Dense : Definition {
  static constexpr OpId kId{"TftrtDense", 1};
  using Types = TypeList<float, Half>;
  static constexpr TypeVar kT{"T", Types{}};
  static constexpr Port kInputs[] = {{"x", kT}, {"more", kT}, {"kernel", kT, 2}, {"bias", kT, 1}};
  static constexpr Port kOutputs[] = {{"y", kT}};
  static constexpr Precision kPrecision = Precision::kHalf;

  bool joined = false;
  float slope = 1;
  void Attributes(Fields& field) {
    field("joined", joined);
    field("slope", slope);
  }

  Status Infer(const Shapes& in, Shapes& out) const;
  Status Run(Cpu&, const Args&) const;
  Status Run(Gpu&, const Args&) const;
};

// One call, as both kernels see it. Its output is not empty.
template <class T>
struct DenseLayer {
  struct Part {
    const T *x, *kernel;
    int64_t depth;
  };

  DenseLayer(const Dense& op, const Args& args)
      : width(args.in[3].size()),
        rows(args.out[0].size() / width),
        bias(args.in[3].as<const T>()),
        y(args.out[0].as<T>()),
        slope(op.slope) {
    const T* kernel = args.in[2].as<const T>();
    const int64_t depth = args.in[0].size() / rows;
    parts[0] = {args.in[0].as<const T>(), kernel, depth};
    parts[1] = {args.in[1].as<const T>(), kernel + depth * width, args.in[2].shape[0] - depth};
  }

  TFTRT_HD T Finish(float sum, int64_t column) const {
    return T(Leaked(sum + bias[column], slope));
  }

  int64_t width, rows;
  Part parts[2];
  const T* bias;
  T* y;
  float slope;
};

}  // namespace tftrt
