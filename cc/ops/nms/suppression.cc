#include "cc/ops/nms/suppression.h"

#include <queue>
#include <vector>

namespace tftrt {
namespace {

using Variant = Suppression::Variant;

Status CheckValues(const Suppression& p) {
  if (*p.limit < 0) return Invalid("the number of boxes to keep is ", *p.limit, "; pass 0 or more");
  if (p.variant != Variant::kTiled && !(*p.iou_threshold >= 0 && *p.iou_threshold <= 1)) {
    return Invalid("iou_threshold is ", *p.iou_threshold, "; pass a value in [0, 1]");
  }
  if (p.variant == Variant::kSoft && !(*p.sigma >= 0)) {
    return Invalid("soft_nms_sigma is ", *p.sigma, "; pass 0 or more");
  }
  return Ok();
}

// Each of these two writes a list's results, and returns their number.
int KeepOrSuppress(const Suppression& p, const BoxList& list) {
  using Candidate = std::pair<uint32_t, int32_t>;  // Its order, and its anchor.
  auto later = [ties_by_index = p.variant != Variant::kCombined](Candidate a, Candidate b) {
    return a.first < b.first || (ties_by_index && a.first == b.first && a.second > b.second);
  };
  std::priority_queue<Candidate, std::vector<Candidate>, decltype(later)> queue(later);
  for (int32_t anchor = 0; anchor < p.anchors; ++anchor) {
    if (const uint32_t order = list.Order(anchor)) queue.emplace(order, anchor);
  }
  std::vector<Box> kept;
  int count = 0;
  for (int left = list.Visits(queue.size()); left > 0 && count < list.limit; --left, queue.pop()) {
    const int32_t anchor = queue.top().second;
    const Box box = list.BoxAt(anchor);
    auto suppresses = [&](const Box& other) { return list.Suppresses(other, box); };
    if (std::any_of(kept.rbegin(), kept.rend(), suppresses)) continue;
    kept.push_back(box);
    if (!list.IsResult(box)) continue;
    list.indices[count] = anchor;
    list.kept_scores[count++] = list.Score(anchor);
  }
  return count;
}

int KeepOrLower(const Suppression& p, const BoxList& list) {
  struct Candidate {
    float score;
    int32_t anchor, seen;  // The score allows for the first `seen` boxes that were kept.
    bool operator<(const Candidate& other) const {
      return Priority(score, anchor) < Priority(other.score, other.anchor);
    }
  };
  std::priority_queue<Candidate> queue;
  for (int32_t anchor = 0; anchor < p.anchors; ++anchor) {
    if (list.Order(anchor)) queue.push({list.Score(anchor), anchor, 0});
  }
  std::vector<Box> kept;
  int count = 0;
  while (!queue.empty() && count < list.limit) {
    const Candidate best = queue.top();
    queue.pop();
    const Box box = list.BoxAt(best.anchor);
    const float score = list.Lowered(best.score, box, kept.data() + best.seen, kept.data() + count);
    if (score >= best.score) {
      kept.push_back(box);
      list.indices[count] = best.anchor;
      list.kept_scores[count++] = score;
    } else if (!std::isnan(score)) {
      queue.push({score, best.anchor, count});
    }
  }
  return count;
}

}  // namespace

Status Suppress(Cpu& cpu, const Suppression& p) {
  TFTRT_TRY(CheckValues(p));
  cpu.ParallelFor(p.lists(), 100 * p.anchors, [&p](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const BoxList list(p, i);
      std::fill_n(list.indices, p.size, 0);
      std::fill_n(list.kept_scores, p.size, 0.f);
      p.counts[i] = p.variant == Variant::kSoft ? KeepOrLower(p, list) : KeepOrSuppress(p, list);
    }
  });
  return Ok();
}

}  // namespace tftrt
