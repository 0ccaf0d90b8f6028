#pragma once

#include "cc/core/define.h"

namespace tftrt {

struct Pool2D : Definition {
  enum class Type { kMax, kAvg };
  enum class Padding { kExplicit, kSame, kValid };

  static constexpr OpId kId{"TftrtPool2D", 1};
  static constexpr TypeVar kT{"T", FloatTypes{}};
  static constexpr Port kInputs[] = {{"x", kT, 4}};
  static constexpr Port kOutputs[] = {{"y", kT, 4}};
  static constexpr Layout kLayout = Layout::kImage;
  static constexpr Precision kPrecision = Precision::kHalf;

  Ints ksize, strides, paddings{0};
  Type pooling_type = Type::kMax;
  bool ceil_mode = false, exclusive = true, adaptive = false, global_pooling = false;
  Padding padding_algorithm = Padding::kExplicit;
  DataFormat data_format = DataFormat::kNCHW;
  void Attributes(Fields& field) {
    field("ksize", ksize, Between{INT32_MIN, INT32_MAX});
    field("strides", strides, Between{INT32_MIN, INT32_MAX});
    field("paddings", paddings);
    field("pooling_type", pooling_type, {"max", "avg"});
    field("ceil_mode", ceil_mode);
    field("exclusive", exclusive);
    field("adaptive", adaptive);
    field("global_pooling", global_pooling);
    field("padding_algorithm", padding_algorithm, {"EXPLICIT", "SAME", "VALID"});
    field("data_format", data_format, {"NCHW", "NHWC"});
  }
  Status CheckAttributes() const;

  // For spatial axis `i`: 0 is the height and 1 the width.
  int Axis(int i) const { return i + (data_format == DataFormat::kNCHW ? 2 : 1); }
  int64_t Window(int i) const { return ksize[i % ksize.size()]; }
  int64_t Stride(int i) const { return strides.empty() ? Window(i) : strides[i % strides.size()]; }
  int64_t Pad(int i, int side) const {
    if (padding_algorithm != Padding::kExplicit) return 0;
    return paddings[paddings.size() == 4 ? 2 * i + side : i % paddings.size()];
  }

  Dim Pooled(int i, const Dim& n) const {
    if (global_pooling) return 1;
    if (adaptive) return Window(i);
    if (padding_algorithm == Padding::kSame) return CeilDiv(n, Stride(i));
    const Dim slack = n + (Pad(i, 0) + Pad(i, 1) - Window(i));
    if (!ceil_mode) return FloorDiv(slack + Stride(i), Stride(i));
    return Min(CeilDiv(slack + Stride(i), Stride(i)), CeilDiv(n + Pad(i, 0), Stride(i)));
  }

  Status Infer(const Shapes& in, Shapes& out) const {
    out = {in[0]};
    for (int i : {0, 1}) {
      if (in[0][Axis(i)].Is(0)) return Invalid("x has no height or width: its shape is ", in[0]);
      out[0][Axis(i)] = Pooled(i, in[0][Axis(i)]);
      if (Exceeds(1, out[0][Axis(i)])) {
        return Invalid("ksize ", ToText(ksize), " does not fit in x of shape ", in[0]);
      }
    }
    return Ok();
  }
  bool KeepsBatchApart(const Shapes&) const { return true; }

  Status Run(Cpu&, const Args&) const;
  Status Run(Gpu&, const Args&) const;
};

}  // namespace tftrt
