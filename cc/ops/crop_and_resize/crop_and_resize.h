// TensorFlow's CropAndResize. A box that is not finite, or names no image, is all extrapolated.
#pragma once

#include <cmath>

#include "cc/core/define.h"

namespace tftrt {

// A plugin cannot size its output from a value, so each crop has the shape of `like`. Only the
// shape of `like` is read.
struct CropAndResize : Definition {
  enum class Method { kBilinear, kNearest };
  using ImageTypes = TypeList<float, Half>;

  static constexpr OpId kId{"TftrtCropAndResize", 1};
  static constexpr TypeVar kFloat{"Tboxes", TypeList<float>{}};
  static constexpr TypeVar kIndex{"Tindex", TypeList<int32_t>{}};
  static constexpr Port kInputs[] = {{"images", {"T", ImageTypes{}}, 4},
                                     {"boxes", kFloat, 2},
                                     {"box_index", kIndex, 1},
                                     {"like", kIndex, 2}};
  static constexpr Port kOutputs[] = {{"crops", kFloat, 4}};
  static constexpr Precision kPrecision = Precision::kHalf;

  Method method = Method::kBilinear;
  float extrapolation_value = 0;
  void Attributes(Fields& field) {
    field("method", method, {"bilinear", "nearest"});
    field("extrapolation_value", extrapolation_value);
  }

  Status Infer(const Shapes& in, Shapes& out) const {
    const Shape &images = in[0], &boxes = in[1], &box_index = in[2], &like = in[3];
    if (Differ(boxes[0], box_index[0]) || Differ(boxes[1], 4)) {
      return Invalid("boxes ", boxes, " must have 4 coordinates for each of box_index ", box_index);
    }
    out = {{boxes[0], like[0], like[1], images[3]}};
    return Ok();
  }

  Status Run(Cpu&, const Args&) const;
  Status Run(Gpu&, const Args&) const;
};

// Where one pixel of a crop comes from.
struct CropSource {
  bool inside;
  int64_t corners[4];  // The offsets of the top left, top right, bottom left and bottom right.
  float down, across;

  TFTRT_HD float Blend(float top_left, float top_right, float low_left, float low_right) const {
    const float top = top_left + (top_right - top_left) * across;
    return top + (low_left + (low_right - low_left) * across - top) * down;
  }
};

template <class T>
struct Crops {
  Crops(const CropAndResize& op, const Args& a)
      : images(a.in[0].as<const T>()),
        boxes(a.in[1].as<const float>()),
        box_index(a.in[2].as<const int32_t>()),
        out(a.out[0].as<float>()),
        batch(a.in[0].shape[0]),
        height(a.in[0].shape[1]),
        width(a.in[0].shape[2]),
        depth(a.in[0].shape[3]),
        rows(a.out[0].shape[1]),
        columns(a.out[0].shape[2]),
        nearest(op.method == CropAndResize::Method::kNearest),
        outside(op.extrapolation_value) {}

  // The last bit decides whether a box that ends at 1 has its last row inside. So each device
  // rounds as TensorFlow's kernel for that device does.
  TFTRT_HD static float Position(float from, float to, float step, float steps, float last) {
    if (steps == 0) return 0.5f * (from + to) * last;
#ifdef __CUDA_ARCH__
    return fmaf(from, last, step * (to - from) * (last / steps));
#else
    return from * last + step * ((to - from) * last / steps);
#endif
  }

  TFTRT_HD CropSource Source(int64_t box, int64_t row, int64_t column) const {
    const float* c = boxes + 4 * box;
    const float last_y = height - 1, last_x = width - 1;
    float y = Position(c[0], c[2], row, rows - 1, last_y);
    float x = Position(c[1], c[3], column, columns - 1, last_x);
    const int64_t image = box_index[box];
    if (!(image >= 0 && image < batch && y >= 0 && y <= last_y && x >= 0 && x <= last_x)) return {};
    if (nearest) y = roundf(y), x = roundf(x);
    auto offset = [&](float at_y, float at_x) {  // A length past 2^24 may have been rounded up.
      const int64_t line = image * height + std::min(static_cast<int64_t>(at_y), height - 1);
      return (line * width + std::min(static_cast<int64_t>(at_x), width - 1)) * depth;
    };
    const float top = floorf(y), low = ceilf(y), left = floorf(x), right = ceilf(x);
    return {true,
            {offset(top, left), offset(top, right), offset(low, left), offset(low, right)},
            y - top,
            x - left};
  }

  const T* images;
  const float* boxes;
  const int32_t* box_index;
  float* out;
  int64_t batch, height, width, depth, rows, columns;
  bool nearest;
  float outside;
};

}  // namespace tftrt
