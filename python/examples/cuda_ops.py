"""Three ops that are defined in Python, each in a small network that becomes one engine.

python -m examples.cuda_ops
"""

import itertools
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import tftrt_ops

SOFT_CLIP = """
__global__ void soft_clip(const T* x, T* y, int64_t size, float limit) {
  const int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < size) y[i] = limit * tanhf(float(x[i]) / limit);
}
"""


@tftrt_ops.cuda_op(SOFT_CLIP, half=True)
def soft_clip(x: tf.Tensor, limit: float = 1.0) -> tf.Tensor:
    return limit * tf.tanh(x / limit)


RMS_NORM = """
// One block for each row.
__global__ void rms_norm(const T* x, const T* gain, T* y, T* rms, int width, float epsilon) {
  extern __shared__ float sums[];
  const int64_t row = int64_t(blockIdx.x) * width;
  float sum = 0;
  for (int i = threadIdx.x; i < width; i += blockDim.x) {
    sum += float(x[row + i]) * float(x[row + i]);
  }
  sums[threadIdx.x] = sum;
  __syncthreads();
  for (int step = blockDim.x / 2; step > 0; step /= 2) {
    if (threadIdx.x < step) sums[threadIdx.x] += sums[threadIdx.x + step];
    __syncthreads();
  }
  const float root = sqrtf(sums[0] / width + epsilon);
  for (int i = threadIdx.x; i < width; i += blockDim.x) {
    y[row + i] = float(x[row + i]) / root * float(gain[i]);
  }
  if (threadIdx.x == 0) rms[blockIdx.x] = root;
}
"""


def _launch_rms_norm(gpu: Any, x: Any, gain: Any, epsilon: float) -> None:
    (rows, width), (gains,) = x.shape, gain.shape
    gpu.require_equal(gains, width)
    y, rms = gpu.output(x.shape), gpu.output([rows])
    gpu.launch("rms_norm", x, gain, y, rms, width, epsilon, grid=rows, block=128, shared=128 * 4)


@tftrt_ops.cuda_op(RMS_NORM, _launch_rms_norm, half=True)
def rms_norm(x: tf.Tensor, gain: tf.Tensor, epsilon: float = 1e-5) -> tuple[tf.Tensor, tf.Tensor]:
    rms = tf.sqrt(tf.reduce_mean(x * x, axis=1) + epsilon)
    return x / rms[:, None] * gain, rms


FARTHEST_POINTS = """
// One block for each cloud. A key orders points by their distance, and then the first wins.
__global__ void sample(const float* clouds, float* distances, int* chosen, int points, int count) {
  __shared__ unsigned long long keys[32];
  const float* cloud = clouds + int64_t(blockIdx.x) * points * 3;
  float* nearest = distances + int64_t(blockIdx.x) * points;
  int last = 0;
  for (int k = 0; k < count; ++k) {
    if (threadIdx.x == 0) chosen[int64_t(blockIdx.x) * count + k] = last;
    unsigned long long best = 0;
    for (int i = threadIdx.x; i < points; i += blockDim.x) {
      float distance = 0;
      for (int axis = 0; axis < 3; ++axis) {
        const float gap = cloud[3 * i + axis] - cloud[3 * last + axis];
        distance += gap * gap;
      }
      nearest[i] = distance = k ? fminf(distance, nearest[i]) : distance;
      best = max(best, (unsigned long long)__float_as_uint(distance) << 32 | ~unsigned(i));
    }
    for (int step = 16; step > 0; step /= 2) best = max(best, __shfl_xor_sync(~0u, best, step));
    if (threadIdx.x % 32 == 0) keys[threadIdx.x / 32] = best;
    __syncthreads();
    for (int warp = 0; warp < blockDim.x / 32; ++warp) best = max(best, keys[warp]);
    __syncthreads();
    last = ~unsigned(best);
  }
}
"""


def _launch_sampling(gpu: Any, clouds: Any, count: int) -> None:
    batch, points, axes = clouds.shape
    gpu.require_equal(axes, 3)
    gpu.require_at_most(1, points)
    distances, chosen = gpu.workspace(batch * points), gpu.output([batch, count])
    gpu.launch("sample", clouds, distances, chosen, points, count, grid=batch, block=256)


# With no fused multiply-add, the distances are the function's to the bit, and so are the choices.
@tftrt_ops.cuda_op(FARTHEST_POINTS, _launch_sampling, options=["--fmad=false"])
def farthest_points(clouds: tf.Tensor, *, count: int) -> tf.Tensor:
    """The indices of `count` points of each cloud, each the farthest from those before it."""
    chosen = tf.TensorArray(tf.int32, count)
    last = tf.zeros_like(clouds[:, 0, 0], tf.int32)
    nearest = tf.zeros_like(clouds[:, :, 0]) + np.inf
    for k in tf.range(count):
        chosen = chosen.write(k, last)
        gaps = tf.square(clouds - tf.gather(clouds, last, batch_dims=1)[:, None])
        nearest = tf.minimum(nearest, gaps[..., 0] + gaps[..., 1] + gaps[..., 2])
        last = tf.argmax(nearest, axis=1, output_type=tf.int32)
    return tf.transpose(chosen.stack())


def _weights(*widths: int) -> list[tf.Tensor]:
    random = np.random.default_rng(0)
    shapes = itertools.pairwise(widths)
    return [tf.constant(random.normal(0, shape[0] ** -0.5, shape), tf.float32) for shape in shapes]


def clipped_network(x: tf.Tensor) -> dict[str, tf.Tensor]:
    for weights in _weights(*[256] * 5):
        x = soft_clip(x @ weights, limit=2.0)
    return {"y": x}


def normalized_network(x: tf.Tensor) -> dict[str, tf.Tensor]:
    for weights in _weights(*[256] * 5):
        normalized, rms = rms_norm(x, np.linspace(0.5, 1.5, 256, dtype=np.float32))
        x += tf.nn.relu(normalized @ weights)
    return {"y": x, "rms": rms}


def _abstract(
    points: tf.Tensor, features: tf.Tensor, count: int, widths: Sequence[int]
) -> tuple[tf.Tensor, tf.Tensor]:
    """A level of PointNet++: samples centres, and pools the 16 points nearest to each."""
    centres = tf.gather(points, farthest_points(points, count=count), batch_dims=1)
    distances = tf.reduce_sum(tf.square(centres[:, :, None] - points[:, None]), axis=-1)
    near = tf.math.top_k(-distances, 16).indices
    offsets = tf.gather(points, near, batch_dims=1) - centres[:, :, None]
    grouped = tf.concat([offsets, tf.gather(features, near, batch_dims=1)], axis=-1)
    for weights in _weights(grouped.shape[-1], *widths):
        grouped = tf.nn.relu(grouped @ weights)
    return centres, tf.reduce_max(grouped, axis=2)


def point_network(x: tf.Tensor) -> dict[str, tf.Tensor]:
    points, features = _abstract(x, x, 128, [32, 64])
    _, features = _abstract(points, features, 32, [64, 128])
    return {"y": tf.reduce_max(features, axis=1) @ _weights(128, 10)[0]}


# Each network, and the shape of one item of its batch.
NETWORKS: dict[str, tuple[Callable[..., dict[str, tf.Tensor]], list[int]]] = {
    "soft_clip": (clipped_network, [256]),
    "rms_norm": (normalized_network, [256]),
    "farthest_points": (point_network, [512, 3]),
}


def save(name: str, folder: Path) -> None:
    network, shape = NETWORKS[name]
    traced = tf.function(network, autograph=False)
    signature = traced.get_concrete_function(tf.TensorSpec([None, *shape], name="x"))
    tf.saved_model.save(tf.Module(), str(folder), signature)


def sample(name: str, batch: int) -> dict[str, Any]:
    random = np.random.default_rng(batch)
    return {"x": random.standard_normal([batch, *NETWORKS[name][1]], np.float32)}


def main() -> None:
    for name in NETWORKS:
        with tempfile.TemporaryDirectory() as work:
            save(name, Path(work, "model"))
            samples = [sample(name, 1), sample(name, 8)]
            print(tftrt_ops.convert(Path(work, "model"), Path(work, "converted"), samples))


if __name__ == "__main__":
    main()
