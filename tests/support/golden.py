"""What the files in tests/golden hold. The values for a stored format never change."""

from pathlib import Path

import numpy as np
import tensorflow as tf

from support import reference

FOLDER = Path(__file__).parents[1] / "golden" / "v1"
DIRECT = FOLDER.with_name("direct_v1")  # The direct backend, with version 1 of the engine file.
SPECIALIZED = FOLDER.with_name("direct_v2")  # Version 2, with an engine for three rows.
CUDA_OP = FOLDER.with_name("cuda_op_v1")  # A plain model, with version 1 of cuda_op's programs.

# Every attribute differs from its default, where a plugin allows that.
FIELDS = {
    "TftrtIncrement": {"T": "float16", "inc": -2.5},
    "TftrtScatterElements": {
        "T": "float32",
        "Tindices": "int32",
        "axis": -1,
        "reduction": "mean",
        "validate_indices": False,
    },
    "TftrtPool2D": {
        "T": "float32",
        "ksize": [3, 2],
        "strides": [2, 1],
        "paddings": [1, 0, 0, 1],
        "pooling_type": "avg",
        "ceil_mode": True,
        "exclusive": False,
        "adaptive": True,
        "global_pooling": True,
        "padding_algorithm": "SAME",
        "data_format": "NHWC",
    },
    "TftrtDynamicStridedSlice": {"T": "int32", "axes": [2, -3], "size": [4, 5], "fill_value": -7},
    "TftrtNonzero": {"T": "bool", "out_type": "int32", "size": 9, "fill_value": -1},
    "TftrtUnique": {"T": "float32", "sorted": True, "size": 6, "fill_value": 0.5},
    "TftrtCast": {"SrcT": "bool", "DstT": "int32"},
    "TftrtCudaOp": {"program": (FOLDER / "cuda_op.txt").read_text()},
    "TftrtDense": {"T": "float16", "joined": True, "slope": 0.25},
    "TftrtGather": {"T": "float16", "Tindices": "int32", "axis": -2},
    "TftrtGatherScatter": {
        "T": "float16",
        "Tsources": "int32",
        "Ttargets": "int32",
        "Tlike": "float32",
        "combiner": "sqrtn",
        "stray": "nan",
        "gathered": False,
        "weighted": False,
        "rows": 7,
        "like_axis": -1,
    },
    "TftrtPairSum": {"T": "float16", "Tsources": "int32", "Ttargets": "int32", "slope": 0.25},
    "TftrtRecurrent": {
        "T": "float32",
        "Tmask": "int32",
        "cell": "gru",
        "activation": "relu",
        "repeat_output": True,
    },
    "TftrtNms": {
        "T": "float32",
        "Tcount": "int32",
        "method": "tiled",
        "size": 7,
        "round_to_half": True,
        "sorted_input": True,
        "canonical": True,
        "tile_size": 64,
    },
    "TftrtCombinedNms": {
        "T": "float32",
        "Tcount": "int32",
        "class_size": 3,
        "size": 8,
        "clip_boxes": False,
    },
    "TftrtCropAndResize": {
        "T": "float16",
        "Tboxes": "float32",
        "Tindex": "int32",
        "method": "nearest",
        "extrapolation_value": -1.5,
    },
    "TftrtImageNorm": {
        "T": "float16",
        "groups": 4,
        "epsilon": 0.25,
        "slope": 0.5,
        "add": True,
        "margins": [1, 2, 3, 4],
        "repeats": [2, 3],
        "paddings": [4, 3, 2, 1],
        "data_format": "NHWC",
    },
    "TftrtScatterNd": {"T": "int32", "Tindices": "int32", "reduction": "min"},
    "TftrtSegmentReduce": {
        "T": "float16",
        "Tindices": "int32",
        "Tlike": "int32",
        "reduction": "max",
        "sizes": [-1, 7],
        "like_axes": [2],
        "coordinates": True,
    },
}
FIELDS["TftrtPool2DGrad"] = FIELDS["TftrtPool2D"]


def plugin_file(op, flavour):
    return FOLDER / "plugins" / f"{op}.{flavour}.bin"


def network(ops, x, indices, end):
    """All six ops, from `tftrt_ops` or from the NumPy reference. `found` has an exact size."""
    y = ops.scatter_elements(ops.increment(x, 0.25), indices, x, axis=-1, reduction="max")
    y = ops.pool2d(y, [2, 3], [1, 2], [0, 1], ceil_mode=True)
    y = ops.dynamic_strided_slice(y, [-1], end, [-1], axes=[2], size=[4], fill_value=-9)
    values, first_index, inverse, counts, *_ = ops.unique(y, sorted=True, size=5)
    found = ops.nonzero(ops.increment(y, 9))
    return {
        "y": y,
        "values": values,
        "first_index": first_index,
        "inverse": inverse,
        "counts": counts,
        "found": found[0] if ops is reference else found,
    }


def sample(rows):
    x = np.arange(rows * 20, dtype=np.float32).reshape(rows, 1, 4, 5) * 7 % 11
    return {"x": x, "indices": np.array([[[[4, -5, 1, 1, 2]]]]), "end": np.array([-3], np.int32)}


STOCK_SPECS = {"x": [None, 3], "ids": ([None], tf.int64), "start": ([], tf.int32)}


def stock_network(x, ids, start):
    """Stock ops that conversion moves onto the plugins."""
    sums = tf.math.unsorted_segment_sum(tf.gather(tf.abs(x), ids), ids, tf.shape(x)[0])
    y = tf.tensor_scatter_nd_max(sums, ids[:, None], tf.gather(x * 3, ids))
    return {"y": y[start:] + 1, "large": tf.where(y > 4), "steps": tf.cast(y, tf.int32)}


def stock_sample(rows):
    x = np.arange(rows * 3, dtype=np.float32).reshape(rows, 3) * 5 % 7 - 2
    return {"x": x, "ids": np.arange(2 * rows) ** 2 % rows, "start": np.int32(1)}
