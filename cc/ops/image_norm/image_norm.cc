#include "cc/ops/image_norm/image_norm.h"

#include <cmath>

namespace tftrt {
namespace {

template <class T>
std::vector<Line> LinesOf(Cpu& cpu, const ImageNorm& op, const Args& args, int64_t depth) {
  const Extents& shape = args.in[0].shape;
  const int64_t channels = shape[op.ChannelAxis()], members = channels / op.groups;
  const int64_t pixels = shape[op.Axis(0)] * shape[op.Axis(1)], count = members * pixels;
  const T *x = args.in[0].as<T>(), *affine = args.in[1].as<T>();
  std::vector<Line> lines(shape[0] * channels);
  cpu.ParallelFor(shape[0] * op.groups, 4 * count, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin * members; first < end * members; first += members) {
      const auto mean_of = [&](auto term) {
        double sum = 0;
        for (int64_t plane = first; plane < first + members; ++plane) {
          const T* start = x + plane / depth * pixels * depth + plane % depth;
          for (int64_t i = 0; i < pixels; ++i) sum += term(double(float(start[i * depth])));
        }
        return sum / count;
      };
      const double mean = mean_of([](double v) { return v; });
      const double variance = mean_of([&](double v) { return (v - mean) * (v - mean); });
      for (int64_t plane = first; plane < first + members; ++plane) {
        const double gain = float(affine[plane % channels]) / std::sqrt(variance + op.epsilon);
        const double shift = float(affine[channels + plane % channels]) - mean * gain;
        lines[plane] = {static_cast<float>(gain), static_cast<float>(shift)};
      }
    }
  });
  return lines;
}

}  // namespace

Status ImageNorm::Infer(const Shapes& in, Shapes& out) const {
  const Shape &x = in[0], &affine = in[1], &residual = in[2];
  const int c = ChannelAxis();
  if (x[c].known() && x[c].value() % groups) {
    return Invalid("the channels of x ", x, " do not divide into ", groups, " groups");
  }
  if (Differ(affine[0], 2) || Differ(affine[c], x[c]) || Differ(affine[Axis(0)], 1) ||
      Differ(affine[Axis(1)], 1)) {
    return Invalid("affine ", affine, " must be two pixels with the channels of x ", x);
  }
  bool misfits = Differ(residual[0], x[0]) || Differ(residual[c], x[c]);
  out = {x};
  for (int i : {0, 1}) {
    const Dim &side = x[Axis(i)], repeated = side * repeats[i];
    misfits |= Differ(residual[Axis(i)], side + (margins[2 * i] + margins[2 * i + 1]));
    const int64_t widest = std::max(paddings[2 * i], paddings[2 * i + 1]);
    if (widest > 0 && Exceeds(widest + 1, repeated)) {
      return Invalid("x ", x, " is too small to reflect into the paddings ", ToText(paddings));
    }
    out[0][Axis(i)] = repeated + (paddings[2 * i] + paddings[2 * i + 1]);
  }
  if (!misfits) return Ok();
  return Invalid("residual ", residual, " must be as x ", x, ", with margins ", ToText(margins));
}

void ImageNorm::Workspace(Arena& arena, const Args& args) const {
  ImageNormBuffers(arena, *this, args.in[0].shape);
}

Status ImageNorm::Run(Cpu& cpu, const Args& args) const {
  if (args.out[0].size() == 0) return Ok();
  TFTRT_TRY(PixelMap::Check(args));
  return Dispatch(Types{}, args.in[0].dtype, [&](auto tag) {
    using T = decltype(tag);
    const PixelMap map(*this, args);
    const std::vector<Line> lines = LinesOf<T>(cpu, *this, args, map.depth());
    const T *x = args.in[0].as<T>(), *residual = args.in[2].as<T>();
    T* y = args.out[0].as<T>();
    return ForEach(cpu, args.out[0].size(), [&](int64_t i) {
      const PixelMap::Sources at = map(i);
      const float normal = float(x[at.x]) * lines[at.plane].gain + lines[at.plane].shift;
      y[i] = T(Leaked(add ? normal + float(residual[at.residual]) : normal, slope));
    });
  });
}

TFTRT_OPS_REGISTER(ImageNorm);

}  // namespace tftrt
