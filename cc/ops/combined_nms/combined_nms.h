// TensorFlow's CombinedNonMaxSuppression.
#pragma once

#include "cc/core/define.h"
#include "cc/ops/common/bounded.h"
#include "cc/ops/nms/suppression.h"

namespace tftrt {

// Merges the classes of each image. As in TensorFlow, every class has as many slots as it may have
// results, an empty slot scores -1, and std::sort decides the order of equal scores.
struct Merge {
  Suppression lists;
  const int32_t* limit;
  bool clip;
  int64_t size;
  float *boxes, *scores, *classes;
  int32_t* counts;

  TFTRT_HD int Slots() const { return lists.classes * lists.Limit(); }

  // The item is the slot, or -1 if that is empty.
  TFTRT_HD Scored Slot(int64_t image, int slot) const {
    const int64_t list = image * lists.classes + slot / lists.Limit();
    const int place = slot % lists.Limit();
    if (place >= lists.counts[list]) return {-1, -1};
    return {lists.kept_scores[list * lists.size + place], slot};
  }

  TFTRT_HD int Count(int filled_slots) const {
    return static_cast<int>(std::min<int64_t>(std::min(filled_slots, std::max(*limit, 0)), size));
  }

  TFTRT_HD void Write(int64_t image, int64_t row, Scored slot) const {
    if (slot.item < 0) return Fill(image, row, -1);
    const int label = slot.item / lists.Limit();
    const BoxList list(lists, image * lists.classes + label);
    const float* corners = list.Corners(list.indices[slot.item % lists.Limit()]);
    row += image * size;
    for (int i = 0; i < 4; ++i) {
      boxes[4 * row + i] = clip ? std::max(std::min(corners[i], 1.f), 0.f) : corners[i];
    }
    scores[row] = slot.score;
    classes[row] = label;
  }

  TFTRT_HD void Fill(int64_t image, int64_t row, float score_and_class) const {
    row += image * size;
    for (int i = 0; i < 4; ++i) boxes[4 * row + i] = 0;
    scores[row] = classes[row] = score_and_class;
  }
};

// `class_size` bounds `class_limit`, and by default is the number of boxes. The results are padded
// with zeros to `size`, which by default holds all that the classes can keep. `class_limit` and the
// inputs after it have one element each.
struct CombinedNms : Definition {
  static constexpr OpId kId{"TftrtCombinedNms", 1};
  static constexpr TypeVar kT{"T", TypeList<float>{}};
  static constexpr TypeVar kCount{"Tcount", TypeList<int32_t>{}};
  static constexpr Port kInputs[] = {{"boxes", kT, 4},        {"scores", kT, 3},
                                     {"class_limit", kCount}, {"limit", kCount},
                                     {"iou_threshold", kT},   {"score_threshold", kT}};
  static constexpr Port kOutputs[] = {
      {"kept_boxes", kT, 3}, {"kept_scores", kT, 2}, {"classes", kT, 2}, {"counts", kCount, 1}};

  int64_t class_size = kNoSize, size = kNoSize;
  bool clip_boxes = true;
  void Attributes(Fields& field) {
    field("class_size", class_size, Between{kNoSize, INT32_MAX});
    field("size", size, Between{kNoSize, INT32_MAX});
    field("clip_boxes", clip_boxes);
  }

  Dim ClassRoom(const Dim& anchors) const {
    return class_size == kNoSize ? anchors : Min(class_size, anchors);
  }

  Status Infer(const Shapes& in, Shapes& out) const {
    const Shape &boxes = in[0], &scores = in[1];
    if (Differ(boxes[0], scores[0]) || Differ(boxes[1], scores[1]) || Differ(boxes[3], 4) ||
        (Differ(boxes[2], 1) && Differ(boxes[2], scores[2]))) {
      return Invalid("boxes ", boxes, " must have 4 coordinates for each of scores ", scores,
                     ", or one box for all classes");
    }
    TFTRT_TRY(CheckSuppressionInputs(in, 2));
    const Dim rows = SizeOr(size, scores[2] * ClassRoom(scores[1]));
    out = {{scores[0], rows, 4}, {scores[0], rows}, {scores[0], rows}, {scores[0]}};
    return Ok();
  }

  // The classes' own results are placed in the arena.
  Merge Problem(Arena& arena, const Args& a) const {
    const Extents& shape = a.in[1].shape;
    const int64_t lists = shape[0] * shape[2], room = ClassRoom(shape[1]).value();
    return {{Suppression::Variant::kCombined, shape[0], shape[1], shape[2],
             /*class_boxes=*/a.in[0].shape[2] != 1, a.in[0].as<const float>(),
             a.in[1].as<const float>(), a.in[2].as<const int32_t>(), a.in[4].as<const float>(),
             a.in[5].as<const float>(), /*sigma=*/nullptr, room, arena.Take<int32_t>(lists * room),
             arena.Take<float>(lists * room), arena.Take<int32_t>(lists)},
            a.in[3].as<const int32_t>(),
            clip_boxes,
            a.out[1].shape[1],
            a.out[0].as<float>(),
            a.out[1].as<float>(),
            a.out[2].as<float>(),
            a.out[3].as<int32_t>()};
  }
  void Workspace(Arena&, const Args&) const;
  Status Run(Cpu&, const Args&) const;
  Status Run(Gpu&, const Args&) const;
};

}  // namespace tftrt
