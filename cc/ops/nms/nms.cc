// TensorFlow's NonMaxSuppression ops and tf.image.non_max_suppression_padded, for a batch of lists.

#include "cc/core/define.h"
#include "cc/ops/common/bounded.h"
#include "cc/ops/nms/suppression.h"

namespace tftrt {

// Each list's results are padded with zeros to `size`, which by default is the number of boxes.
// `limit` and the inputs after it have one element each.
struct Nms : Definition {
  static constexpr OpId kId{"TftrtNms", 1};
  static constexpr TypeVar kT{"T", TypeList<float>{}};
  static constexpr TypeVar kCount{"Tcount", TypeList<int32_t>{}};
  static constexpr Port kInputs[] = {{"boxes", kT, 3},        {"scores", kT, 2},
                                     {"limit", kCount},       {"iou_threshold", kT},
                                     {"score_threshold", kT}, {"sigma", kT}};
  static constexpr Port kOutputs[] = {
      {"indices", kCount, 2}, {"kept_scores", kT, 2}, {"counts", kCount, 1}};

  Suppression::Variant variant = Suppression::Variant::kPlain;
  int64_t size = kNoSize, tile_size = 512;
  bool half = false, sorted_input = false, canonical = false;
  void Attributes(Fields& field) {
    field("method", variant, {"plain", "soft", "tiled"});
    field("size", size, Between{kNoSize, INT32_MAX});
    field("round_to_half", half);
    field("sorted_input", sorted_input);
    field("canonical", canonical);
    field("tile_size", tile_size, Between{1, INT32_MAX});
  }

  Status CheckAttributes() const {
    if (variant == Suppression::Variant::kTiled || !(sorted_input || canonical)) return Ok();
    return Invalid("sorted_input and canonical need the method 'tiled'");
  }

  Status Infer(const Shapes& in, Shapes& out) const {
    const Shape &boxes = in[0], &scores = in[1];
    if (Differ(boxes[0], scores[0]) || Differ(boxes[1], scores[1]) || Differ(boxes[2], 4)) {
      return Invalid("boxes ", boxes, " must have 4 coordinates for each of scores ", scores);
    }
    TFTRT_TRY(CheckSuppressionInputs(in, 2));
    const Shape results{scores[0], SizeOr(size, scores[1])};
    out = {results, results, {scores[0]}};
    return Ok();
  }

  Suppression Problem(const Args& a) const {
    return {variant,
            a.in[1].shape[0],
            a.in[1].shape[1],
            /*classes=*/1,
            /*class_boxes=*/false,
            a.in[0].as<const float>(),
            a.in[1].as<const float>(),
            a.in[2].as<const int32_t>(),
            a.in[3].as<const float>(),
            a.in[4].as<const float>(),
            a.in[5].as<const float>(),
            a.out[0].shape[1],
            a.out[0].as<int32_t>(),
            a.out[1].as<float>(),
            a.out[2].as<int32_t>(),
            half,
            sorted_input,
            canonical,
            tile_size};
  }
  void Workspace(Arena& arena, const Args& a) const { SuppressionWorkspace(arena, Problem(a)); }
  Status Run(Cpu& cpu, const Args& a) const { return Suppress(cpu, Problem(a)); }
  Status Run(Gpu& gpu, const Args& a) const { return Suppress(gpu, Problem(a)); }
};

TFTRT_OPS_REGISTER(Nms);

}  // namespace tftrt
