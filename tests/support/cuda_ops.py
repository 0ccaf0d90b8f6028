"""Ops from `cuda_op` that use what the examples do not."""

import tensorflow as tf

import tftrt_ops

MULTIPLY_ADD = """
__global__ void kernel(const T* a, const T* b, T* sum, T* product, int size, int shift, bool swap) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= size) return;
  (swap ? product : sum)[i] = a[i] + b[i] + T(shift);
  (swap ? sum : product)[i] = a[i] * b[i];
}
"""


@tftrt_ops.cuda_op(MULTIPLY_ADD)
def sum_and_product(a, b, shift=0, swap=False):
    results = a + b + shift, a * b
    return results[::-1] if swap else results


# Two launches, a grid of two axes, cleared memory, and more shared memory than a block has unasked.
SHARES = """
__global__ void tally(const int* ids, int* counts, int width, int bins) {
  extern __shared__ int staged[];
  const int i = blockIdx.x * blockDim.x + threadIdx.x, slot = 16383 - threadIdx.x;
  staged[slot] = i < width ? ids[blockIdx.y * width + i] : -1;
  __syncthreads();
  if (unsigned(staged[slot]) < bins) atomicAdd(&counts[blockIdx.y * bins + staged[slot]], 1);
}
__global__ void scale(const int* counts, float* shares, long size, double factor) {
  const long i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < size) shares[i] = counts[i] * factor;
}
"""


def _launch_shares(gpu, ids, bins, factor):
    rows, width = ids.shape
    counts, y = gpu.workspace(rows * bins, tf.int32, zeroed=True), gpu.output([rows, bins])
    grid = gpu.ceil_div(width, 64), rows
    gpu.launch("tally", ids, counts, width, bins, grid=grid, block=64, shared=65536)
    gpu.launch("scale", counts, y, y.size, factor, grid=gpu.ceil_div(y.size, 32), block=32)


@tftrt_ops.cuda_op(SHARES, _launch_shares, dtypes=[tf.int32])
def shares(ids, bins=4, factor=0.5):
    return tf.reduce_sum(tf.one_hot(ids, bins), axis=1) * factor


# As Triton declares a kernel: untyped bits, marked pointers, and a last one that it never reads.
SCALE_PTX = """
.version 7.0
.target sm_75
.address_size 64
.visible .entry scale(
\t.param .u64 .ptr .global .align 1 scale_param_0,
\t.param .u64 .ptr .global .align 1 scale_param_1,
\t.param .u32 scale_param_2,
\t.param .b32 scale_param_3,
\t.param .u64 .ptr .global .align 1 scale_param_4
)
.reqntid 128, 1, 1
{
  .reg .pred %p;
  .reg .b32 %r<4>;
  .reg .b64 %a<3>;
  .reg .f32 %f<2>;
  mov.u32 %r0, %ctaid.x;
  mov.u32 %r1, %tid.x;
  mad.lo.u32 %r2, %r0, 128, %r1;
  ld.param.u32 %r3, [scale_param_2];
  setp.ge.u32 %p, %r2, %r3;
  @%p ret;
  ld.param.u64 %a0, [scale_param_0];
  ld.param.u64 %a1, [scale_param_1];
  ld.param.f32 %f1, [scale_param_3];
  mul.wide.u32 %a2, %r2, 4;
  add.u64 %a0, %a0, %a2;
  add.u64 %a1, %a1, %a2;
  ld.global.f32 %f0, [%a0];
  mul.f32 %f0, %f0, %f1;
  st.global.f32 [%a1], %f0;
  ret;
}
"""


def _launch_scale(gpu, x, factor):
    grid = gpu.ceil_div(x.size, 128)
    gpu.launch("scale", x, gpu.output(x.shape), x.size, factor, None, grid=grid, block=128)


@tftrt_ops.cuda_op(ptx=SCALE_PTX, launch=_launch_scale)
def scale(x, factor=2.0):
    return x * factor


def stored_network(x, ids):
    """What tests/golden/cuda_op_v1 holds."""
    total, product = sum_and_product(x, scale(x, factor=0.25), shift=-3)
    return {"y": total * product + shares(ids, bins=3)}
