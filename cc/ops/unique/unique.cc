// Each thread groups one span of the input. The groups are then merged in order.
#include <numeric>

#include "cc/ops/unique/problem.h"

namespace tftrt {
namespace {

constexpr int64_t kSmallestSpan = 1 << 15;
constexpr int64_t kLookAhead = 12;

// Distinct keys, numbered in order of arrival.
template <class Key, class Id>
class Groups {
 public:
  struct Group {
    Key key;
    Id first, members;
  };

  void Prefetch(Key key) const { __builtin_prefetch(&slots_[Mix(key) >> shift_]); }

  Id Add(const Group& group, bool always_new) {
    const Id next = static_cast<Id>(list.size());
    if (!always_new) {
      Slot& slot = Find(group.key);
      if (slot.id != kEmpty) {
        list[slot.id].members += group.members;
        return slot.id;
      }
      slot = {group.key, next};
      if (++used_ * 2 > slots_.size()) Grow();
    }
    list.push_back(group);
    return next;
  }

  std::vector<Group> list;

 private:
  static constexpr Id kEmpty = ~Id{0};
  struct Slot {
    Key key = 0;
    Id id = kEmpty;
  };

  Slot& Find(Key key) {
    size_t at = Mix(key) >> shift_;
    while (slots_[at].id != kEmpty && slots_[at].key != key) at = (at + 1) & (slots_.size() - 1);
    return slots_[at];
  }

  void Grow() {
    const auto old = std::exchange(slots_, std::vector<Slot>(slots_.size() * 4));
    shift_ -= 2;
    for (const Slot& slot : old) {
      if (slot.id != kEmpty) Find(slot.key) = slot;
    }
  }

  std::vector<Slot> slots_ = std::vector<Slot>(256);
  int shift_ = 56;
  size_t used_ = 0;
};

template <class Id, class Bits>
Status FindUnique(Cpu& cpu, const UniqueProblem<Bits>& p, bool sorted) {
  using Key = typename UniqueProblem<Bits>::Key;
  const int64_t spans = std::clamp<int64_t>(p.size / kSmallestSpan, 1, cpu.threads());
  const int64_t span = DivUp(p.size, spans);

  std::vector<Groups<Key, Id>> found(spans);
  cpu.ParallelFor(spans, 20 * span, [&](int64_t first, int64_t last) {
    for (int64_t s = first; s < last; ++s) {
      Groups<Key, Id> groups;
      for (int64_t i = s * span, end = std::min(p.size, i + span); i < end; ++i) {
        if (i + kLookAhead < end) groups.Prefetch(p.KeyOf(p.x[i + kLookAhead]));
        const Key key = p.KeyOf(p.x[i]);
        p.inverse.Set(i, groups.Add({key, static_cast<Id>(i), 1}, p.IsNan(key)));
      }
      found[s] = std::move(groups);
    }
  });

  Groups<Key, Id>& all = found[0];
  std::vector<std::vector<Id>> merged_id(spans);
  for (int64_t s = 1; s < spans; ++s) {
    const auto& list = found[s].list;
    merged_id[s].resize(list.size());
    for (size_t g = 0; g < list.size(); ++g) {
      if (g + kLookAhead < list.size()) all.Prefetch(list[g + kLookAhead].key);
      merged_id[s][g] = all.Add(list[g], p.IsNan(list[g].key));
    }
    found[s] = {};
  }

  const int64_t total = all.list.size();
  std::vector<Id> rank_of(total);
  std::iota(rank_of.begin(), rank_of.end(), Id{0});
  if (sorted) {
    std::vector<std::pair<Key, Id>> order(total);
    for (int64_t g = 0; g < total; ++g) order[g] = {all.list[g].key, static_cast<Id>(g)};
    std::sort(order.begin(), order.end());
    for (int64_t rank = 0; rank < total; ++rank) rank_of[order[rank].second] = rank;
  }

  const int64_t settled = sorted ? 0 : span;  // The first span's numbers may be final already.
  cpu.ParallelFor(p.size - settled, 4, [&](int64_t first, int64_t last) {
    for (int64_t i = settled + first; i < settled + last;) {
      const int64_t s = i / span;
      for (const int64_t end = std::min(settled + last, (s + 1) * span); i < end; ++i) {
        const Id id = s ? merged_id[s][p.inverse[i]] : p.inverse[i];
        p.inverse.Set(i, sorted ? rank_of[id] : id);
      }
    }
  });
  p.Finish(total, 0, 1);
  return ForEach(
      cpu, total,
      [&](int64_t g) { p.WriteGroup(rank_of[g], all.list[g].first, all.list[g].members); }, 8);
}

}  // namespace

Status Unique::Run(Cpu& cpu, const Args& args) const {
  return WithUniqueProblem(*this, args, [&](const auto& problem) {
    return problem.size < UINT32_MAX ? FindUnique<uint32_t>(cpu, problem, sorted)
                                     : FindUnique<uint64_t>(cpu, problem, sorted);
  });
}

TFTRT_OPS_REGISTER(Unique);

}  // namespace tftrt
