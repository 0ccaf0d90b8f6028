// A binary heap for one thread. It moves equal items just as libstdc++'s heaps do, which is what
// orders equal scores in TensorFlow's CombinedNonMaxSuppression.
#pragma once

#include "cc/ops/nms/suppression.h"

namespace tftrt {

template <bool kHighestOnTop>
struct Heap {
  Scored* items;
  int size;

  __device__ void Push(Scored item) { Raise(item, size++, 0); }

  __device__ Scored Pop() {
    const Scored top = items[0];
    --size;
    Replace(0, items[size]);
    return top;
  }

  // Sorts items in any order, so that the one that would be on top comes last.
  __device__ void Sort() {
    for (int parent = size / 2 - 1; parent >= 0; --parent) Replace(parent, items[parent]);
    while (size > 1) {
      const Scored top = Pop();
      items[size] = top;
    }
  }

 private:
  __device__ static bool Below(Scored a, Scored b) {
    return kHighestOnTop ? a.score < b.score : a.score > b.score;
  }

  __device__ void Raise(Scored item, int hole, int root) {
    for (; hole > root && Below(items[(hole - 1) / 2], item); hole = (hole - 1) / 2) {
      items[hole] = items[(hole - 1) / 2];
    }
    items[hole] = item;
  }

  // The hole sinks all the way to a leaf, and the item rises from there.
  __device__ void Replace(int root, Scored item) {
    int hole = root;
    while (hole < size / 2) {
      int child = 2 * hole + 2;
      if (child == size || Below(items[child], items[child - 1])) --child;
      items[hole] = items[child];
      hole = child;
    }
    Raise(item, hole, root);
  }
};

}  // namespace tftrt
