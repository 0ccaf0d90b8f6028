// For each query, the k nearest points within a radius, nearest first.
#pragma once

#include <cmath>
#include <cstdint>

#ifdef __CUDACC__
#define ON_BOTH __host__ __device__
#else
#define ON_BOTH
#endif

struct NearestPoints {
  int64_t batch, points, queries, channels, k;
  float radius;
  const float *point_data, *query_data;
  float* table;  // Temporary: the distance of each pair.
  int32_t* indices;
  float* distances;

  ON_BOTH int64_t rows() const { return batch * queries; }
  ON_BOTH int64_t pairs() const { return rows() * points; }

  ON_BOTH void Measure(int64_t pair) const {
    const int64_t row = pair % rows(), point = row / queries * points + pair / rows();
    float sum = 0;
    for (int64_t c = 0; c < channels; ++c) {
      const float gap = point_data[point * channels + c] - query_data[row * channels + c];
      sum += gap * gap;
    }
    table[pair] = sqrtf(sum);
  }

  // A place that no point fills gets the index -1, and the radius as its distance.
  ON_BOTH void Select(int64_t row) const {
    for (int64_t place = row * k; place < (row + 1) * k; ++place) {
      int32_t best = -1;
      float least = radius;
      for (int32_t point = 0; point < points; ++point) {
        const float distance = table[point * rows() + row];
        if (distance < least) best = point, least = distance;
      }
      indices[place] = best;
      distances[place] = least;
      if (best >= 0) table[best * rows() + row] = INFINITY;
    }
  }
};

// Returns null, or CUDA's error.
const char* Launch(const NearestPoints& problem, void* stream);
