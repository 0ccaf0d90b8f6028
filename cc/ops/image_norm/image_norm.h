// An instance or group norm, with the steps that follow it on the way to the next convolution.
#pragma once

#include "cc/core/define.h"
#include "cc/core/divider.h"
#include "cc/ops/common/leaky.h"

namespace tftrt {

// In order, it
// 1. normalizes each of the `groups` runs of channels of each image,
// 2. multiplies by affine[0] and adds affine[1], which are images of one pixel,
// 3. with `add`, adds what lies inside the `margins` of `residual`,
// 4. multiplies negative values by `slope`,
// 5. `repeats` each row and column,
// 6. and reflects the result into its `paddings`.
//
// Margins and paddings are the top, the bottom, the left and the right.
struct ImageNorm : Definition {
  static constexpr OpId kId{"TftrtImageNorm", 1};
  using Types = TypeList<float, Half>;
  static constexpr TypeVar kT{"T", Types{}};
  static constexpr Port kInputs[] = {{"x", kT, 4}, {"affine", kT, 4}, {"residual", kT, 4}};
  static constexpr Port kOutputs[] = {{"y", kT, 4}};
  static constexpr Layout kLayout = Layout::kImage;
  static constexpr Precision kPrecision = Precision::kHalf;

  int64_t groups = 1;
  float epsilon = 1e-5f, slope = 1;
  bool add = false;
  Ints margins{0, 0, 0, 0}, repeats{1, 1}, paddings{0, 0, 0, 0};
  DataFormat data_format = DataFormat::kNCHW;
  void Attributes(Fields& field) {
    constexpr int64_t kMost = 1 << 12;
    field("groups", groups, Between{1, INT32_MAX});
    field("epsilon", epsilon);
    field("slope", slope);
    field("add", add);
    field("margins", margins, Between{0, kMost});
    field("repeats", repeats, Between{1, kMost});
    field("paddings", paddings, Between{0, kMost});
    field("data_format", data_format, {"NCHW", "NHWC"});
  }
  Status CheckAttributes() const {
    if (margins.size() == 4 && repeats.size() == 2 && paddings.size() == 4) return Ok();
    return Invalid("margins and paddings need four items each, and repeats two");
  }

  int ChannelAxis() const { return data_format == DataFormat::kNCHW ? 1 : 3; }
  int Axis(int i) const { return i + (data_format == DataFormat::kNCHW ? 2 : 1); }

  Status Infer(const Shapes& in, Shapes& out) const;
  void Workspace(Arena& arena, const Args& args) const;
  Status Run(Cpu&, const Args&) const;
  Status Run(Gpu&, const Args&) const;
};

// Where each element of the output comes from. An NCHW tensor counts as NHWC, with an image of one
// channel for each of its planes.
class PixelMap {
 public:
  struct Sources {
    uint32_t x, residual;  // Offsets of elements.
    uint32_t plane;        // The image's number times its channels, plus the channel.
  };

  // Offsets take 32 bits.
  static Status Check(const Args& args) {
    if (std::max(args.out[0].size(), args.in[2].size()) <= kMax32BitSize) return Ok();
    return Unsupported("its images have more than ", kMax32BitSize, " elements");
  }

  PixelMap(const ImageNorm& op, const Args& args)
      : depth_(op.data_format == DataFormat::kNHWC ? args.in[0].shape[3] : 1) {
    for (int i : {0, 1}) {
      const int axis = op.Axis(i);
      sides_[i] = {Divider<uint32_t>(args.out[0].shape[axis]),
                   Divider<uint32_t>(op.repeats[i]),
                   uint32_t(args.in[0].shape[axis]),
                   uint32_t(args.in[2].shape[axis]),
                   uint32_t(op.margins[2 * i]),
                   int32_t(op.paddings[2 * i])};
    }
  }

  TFTRT_HD uint32_t depth() const { return depth_.divisor; }

  TFTRT_HD Sources operator()(uint32_t offset) const {
    const Side &down = sides_[0], &across = sides_[1];
    const uint32_t c = Peel(offset, depth_);
    const uint32_t column = across.Source(Peel(offset, across.output));
    const uint32_t row = down.Source(Peel(offset, down.output));
    const uint32_t outer_row = offset * down.with_margins + down.margin + row;
    return {((offset * down.input + row) * across.input + column) * depth() + c,
            (outer_row * across.with_margins + across.margin + column) * depth() + c,
            offset * depth() + c};
  }

 private:
  struct Side {
    Divider<uint32_t> output, repeats;
    uint32_t input, with_margins, margin;
    int32_t padding;

    TFTRT_HD uint32_t Source(uint32_t place) const {
      const int32_t shifted = int32_t(place) - padding;
      const uint32_t inside = shifted < 0 ? -shifted : shifted, last = input * repeats.divisor - 1;
      return repeats.Quotient(inside > last ? 2 * last - inside : inside);
    }
  };

  Divider<uint32_t> depth_;
  Side sides_[2];
};

// A plane's norm and affine map are together x * gain + shift.
struct Line {
  float gain, shift;
};

// How many values there are, their mean, and the sum of their squared distances from it.
struct Moments {
  float count, mean, spread;
};

// On a GPU, each plane's moments are taken in parts.
struct ImageNormBuffers {
  static constexpr int64_t kMostParts = 128, kLeastPixels = 4;

  ImageNormBuffers(Arena& arena, const ImageNorm& op, const Extents& x)
      : planes(x[0] * x[op.ChannelAxis()]),
        pixels(x[op.Axis(0)] * x[op.Axis(1)]),
        parts(arena.Take<Moments>(planes * std::min(kMostParts, DivUp(pixels, kLeastPixels)))),
        lines(arena.Take<Line>(planes)) {}

  int64_t planes, pixels;
  Moments* parts;
  Line* lines;
};

}  // namespace tftrt
