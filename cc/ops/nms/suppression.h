// Non-maximum suppression of many lists of boxes at once, in each of TensorFlow's variants.
#pragma once

#include <cfloat>
#include <cmath>

#include "cc/core/device.h"
#include "cc/ops/common/rounded.h"

namespace tftrt {

// There is one list for each image and class.
struct Suppression {
  enum class Variant {
    // Equal scores go by index. An overlap above the threshold suppresses, and NaN does not.
    kPlain,
    // The same, but with a sigma above 0 an overlap lowers the score instead. An overlap of NaN
    // makes the score NaN then, and 0 otherwise.
    kSoft,
    // tf.image.non_max_suppression_padded. An overlap at the threshold suppresses too, the very
    // first box shows which way round all corners are, and a box with no coordinate above 0
    // suppresses others but is not itself a result.
    kTiled,
    // As kPlain, but equal scores come in the order that they leave a std::priority_queue.
    kCombined,
  };

  Variant variant;
  int64_t images, anchors, classes;
  bool class_boxes;                                      // Whether each class has its own.
  const float* boxes;                                    // [images, anchors, 1 or classes, 4]
  const float* scores;                                   // [images, anchors, classes]
  const int32_t* limit;                                  // On the results of one list.
  const float *iou_threshold, *score_threshold, *sigma;  // Only kSoft reads `sigma`.

  int64_t size;
  int32_t* indices;    // [images, classes, size], padded with zeros.
  float* kept_scores;  // Likewise.
  int32_t* counts;     // [images, classes]

  bool half = false;  // Whether overlaps and lowered scores are rounded to float16.
  bool sorted = false, canonical = false;  // These and `tile_size` are for kTiled.
  int64_t tile_size = 0;

  TFTRT_HD int64_t lists() const { return images * classes; }
  TFTRT_HD int Limit() const {
    return static_cast<int>(std::max<int64_t>(0, std::min<int64_t>(*limit, Room())));
  }
  TFTRT_HD int64_t Room() const { return std::min(size, anchors); }
};

void SuppressionWorkspace(Arena& arena, const Suppression& problem);
Status Suppress(Cpu& cpu, const Suppression& problem);
Status Suppress(Gpu& gpu, const Suppression& problem);

// Checks that the inputs from `first` on hold one element each, and that int32 counts the scores.
inline Status CheckSuppressionInputs(const Shapes& in, int first) {
  for (int i = first; i < in.size(); ++i) {
    if (Differ(Volume(in[i]), 1)) return Invalid("a limit or a threshold has the shape ", in[i]);
  }
  for (const Dim& count : {Volume(in[1]), in[1][0], in[1][1], in[1][in[1].size() - 1]}) {
    if (Exceeds(count, INT32_MAX / 2)) return Invalid("scores ", in[1], " is too large; split it");
  }
  return Ok();
}

struct alignas(16) Box {
  float top, left, bottom, right;

  TFTRT_HD float Area() const { return RoundedProduct(bottom - top, right - left); }
};

struct Scored {
  float score;
  int32_t item;
};

// An unsigned integer above 0 that orders as the score does, with NaN above all.
TFTRT_HD uint32_t ScoreOrder(float score) {
  if (score != score) return UINT32_MAX;
  const uint32_t bits = score == 0 ? 0 : BitCast<uint32_t>(score);
  return bits >> 31 ? ~bits : bits | 0x80000000u;
}

// Which of two candidates goes first. It is 0 for one whose score has become NaN.
TFTRT_HD uint64_t Priority(float score, int32_t anchor) {
  return score != score ? 0 : uint64_t{ScoreOrder(score)} << 32 | ~static_cast<uint32_t>(anchor);
}

// One list, with the arithmetic that both devices share. It rounds as TensorFlow's CPU kernels do.
class BoxList {
 public:
  using Variant = Suppression::Variant;

  TFTRT_HD BoxList(const Suppression& p, int64_t list)
      : indices(p.indices + list * p.size),
        kept_scores(p.kept_scores + list * p.size),
        limit(p.Limit()),
        tiled_(p.variant == Variant::kTiled),
        half_(p.half),
        sorted_(p.sorted),
        iou_threshold_(*p.iou_threshold),
        score_threshold_(*p.score_threshold),
        sigma_(p.variant == Variant::kSoft ? *p.sigma : 0),
        score_step_(p.classes),
        box_step_(p.class_boxes ? 4 * p.classes : 4),
        scores_(p.scores + list / p.classes * p.anchors * p.classes + list % p.classes),
        boxes_(p.boxes + list / p.classes * p.anchors * box_step_ +
               (p.class_boxes ? list % p.classes * 4 : 0)),
        most_visits_(tiled_ && !(iou_threshold_ > 0) ? p.tile_size : p.anchors) {
    if (tiled_ && !p.canonical && p.anchors > 0 && Passes(p.scores[0])) {
      swap_rows_ = p.boxes[0] > p.boxes[2];
      swap_columns_ = p.boxes[1] > p.boxes[3];
    }
  }

  TFTRT_HD float Score(int64_t anchor) const { return scores_[anchor * score_step_]; }

  // Anchors are visited from the highest order down. One of order 0 is no candidate.
  TFTRT_HD uint32_t Order(int64_t anchor) const {
    const float score = Score(anchor);
    if (Passes(score)) return sorted_ ? 1 : ScoreOrder(score);
    const bool fills_the_tile = tiled_ && !(iou_threshold_ > 0);
    return !fills_the_tile ? 0 : sorted_ ? 1 : ScoreOrder(score * 0);
  }

  // With no threshold above 0, kTiled keeps all of its first tile and nothing else.
  TFTRT_HD int Visits(int candidates) const {
    return static_cast<int>(std::min<int64_t>(candidates, most_visits_));
  }

  TFTRT_HD const float* Corners(int64_t anchor) const { return boxes_ + anchor * box_step_; }

  TFTRT_HD Box BoxAt(int64_t anchor) const {
    const float* c = Corners(anchor);
    if (!tiled_) {
      return {std::min(c[0], c[2]), std::min(c[1], c[3]), std::max(c[0], c[2]),
              std::max(c[1], c[3])};
    }
    if (!Passes(Score(anchor))) return {};
    const int y = 2 * swap_rows_, x = 2 * swap_columns_;
    return {c[y], c[1 + x], c[2 - y], c[3 - x]};
  }

  TFTRT_HD bool IsResult(const Box& box) const {
    return !tiled_ || box.top > 0 || box.left > 0 || box.bottom > 0 || box.right > 0;
  }

  TFTRT_HD bool Suppresses(const Box& kept, const Box& box) const {
    const float overlap = Overlap(box, kept);
    return tiled_ ? overlap >= iou_threshold_ && iou_threshold_ > 0 : overlap > iou_threshold_;
  }

  // For kSoft: whether this anchor can change a score, rather than only be kept or suppressed.
  TFTRT_HD bool LowersScores(int64_t anchor) const {
    const float area = BoxAt(anchor).Area();
    return sigma_ > 0 || !(area < FLT_MAX / 2);
  }

  // For kSoft: the score after the overlaps with the boxes in [first, last), newest first. It is
  // NaN if the box is no longer a candidate.
  TFTRT_HD float Lowered(float score, const Box& box, const Box* first, const Box* last) const {
    while (last != first) {
      const float overlap = Overlap(box, *--last);
      if (overlap == 0) continue;
      if (!(sigma_ > 0) && overlap > iou_threshold_) return NAN;
      score = Rounded(score * Weight(overlap));
      if (!(score > score_threshold_)) return NAN;
    }
    return score;
  }

  int32_t* const indices;
  float* const kept_scores;
  const int limit;

 private:
  TFTRT_HD bool Passes(float score) const {
    return score > score_threshold_ || (tiled_ && score_threshold_ == -INFINITY);
  }

  // TensorFlow flushes subnormal floats to zero.
  TFTRT_HD float Rounded(float x) const {
    return half_ ? static_cast<float>(Half(x)) : std::fabs(x) < FLT_MIN ? 0 : x;
  }

  TFTRT_HD float Weight(float overlap) const {
    if (!(sigma_ > 0)) return overlap == overlap;
    const double power = Rounded(Rounded(Rounded(-0.5f / sigma_) * overlap) * overlap);
    return Rounded(static_cast<float>(std::exp(power)));  // Each device's expf rounds its own way.
  }

  TFTRT_HD float Overlap(const Box& a, const Box& b) const {
    const float area_a = a.Area(), area_b = b.Area();
    if (area_a <= 0 || area_b <= 0) return 0;
    const float height = std::min(a.bottom, b.bottom) - std::max(a.top, b.top);
    const float width = std::min(a.right, b.right) - std::max(a.left, b.left);
    const float both = RoundedProduct(std::max(height, 0.f), std::max(width, 0.f));
    const float either = area_a + area_b - both + (tiled_ ? 1e-8f : 0);
    return both == 0 && either > 0 ? 0 : Rounded(both / either);
  }

  const bool tiled_, half_, sorted_;
  const float iou_threshold_, score_threshold_, sigma_;
  const int64_t score_step_, box_step_;
  const float *const scores_, *const boxes_;
  const int64_t most_visits_;
  bool swap_rows_ = false, swap_columns_ = false;
};

}  // namespace tftrt
