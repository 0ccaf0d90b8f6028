"""Writes a corpus of valid inputs for each fuzzer, in a folder of its name: seeds.py FOLDER"""

import itertools
import re
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

from tftrt_ops.native import interface, serialization

GOLDEN = Path(__file__).parents[1] / "golden"
PROGRAM = (GOLDEN / "v1" / "cuda_op.txt").read_text()
SCRIPT_SIZE = 31
FLOAT, INT32 = 0, 3  # TensorRT's data types.
FLOAT64_FIELD, INT32_FIELD, CHAR_FIELD = 2, 5, 6

IMAGE, INDICES, BOUND = (FLOAT, [2, 8, 6, 6]), (INT32, [2, 8, 6, 6]), (INT32, [1])
THRESHOLD = (FLOAT, [1])
POOLS = [
    {"ksize": [3, 3], "strides": [2], "paddings": [1, 0, 1, 1], "ceil_mode": 1},
    {"ksize": [2], "adaptive": 1, "pooling_type": "avg", "data_format": "NHWC"},
    {"ksize": [1], "padding_algorithm": "SAME", "exclusive": 0, "global_pooling": 0},
]

# Each op's inputs, and some sets of attributes.
EXAMPLES = {
    "TftrtCast": ([IMAGE], [{"SrcT": "float32", "DstT": "int32"}]),
    "TftrtCombinedNms": (
        [(FLOAT, [2, 9, 1, 4]), (FLOAT, [2, 9, 3]), BOUND, BOUND, THRESHOLD, THRESHOLD],
        [{"class_size": 4, "size": 10, "clip_boxes": 0}],
    ),
    "TftrtCropAndResize": (
        [IMAGE, (FLOAT, [2, 4]), (INT32, [2]), (INT32, [3, 5])],
        [{"method": "nearest", "extrapolation_value": 0.5, "T": "float32"}],
    ),
    "TftrtCudaOp": ([(FLOAT, [2, 3]), (INT32, [2, 3])], [{"program": PROGRAM}]),
    "TftrtDense": (
        [(FLOAT, [2, 3, 4]), (FLOAT, [2, 3, 2]), (FLOAT, [6, 5]), (FLOAT, [5])],
        [{"joined": 1}, {"joined": 1, "slope": 0.5}],
    ),
    "TftrtDynamicStridedSlice": (
        [IMAGE, BOUND, BOUND, BOUND],
        [{"axes": [1]}, {"axes": [-1], "size": [4], "fill_value": 0.5, "T": "float32"}],
    ),
    "TftrtGatherScatter": (
        [IMAGE, (INT32, [5]), (INT32, [5]), (FLOAT, [5, 8]), IMAGE],
        [{"combiner": "mean", "rows": 4}, {"weighted": 0, "like_axis": 1, "stray": "nan"}],
    ),
    "TftrtPairSum": ([IMAGE, (INT32, [5]), (INT32, [5]), IMAGE], [{}, {"slope": 0.5}]),
    "TftrtImageNorm": (
        [(FLOAT, [2, 4, 3, 5]), (FLOAT, [2, 4, 1, 1]), (FLOAT, [2, 4, 4, 5])],
        [{"groups": 2, "add": 1, "margins": [1, 0, 0, 0], "repeats": [1, 2], "paddings": [2] * 4}],
    ),
    "TftrtIncrement": ([IMAGE], [{"inc": 1.5, "T": "float16"}, {"inc": "12", "T": "int32"}]),
    "TftrtNms": (
        [(FLOAT, [2, 9, 4]), (FLOAT, [2, 9]), BOUND, *[THRESHOLD] * 3],
        [{"method": "soft", "round_to_half": 1}, {"method": "tiled", "size": 5, "canonical": 1}],
    ),
    "TftrtNonzero": ([IMAGE], [{"size": 5, "fill_value": -1, "out_type": "int32"}]),
    "TftrtPool2D": ([IMAGE], POOLS),
    "TftrtPool2DGrad": ([IMAGE, IMAGE], POOLS),
    "TftrtRecurrent": (
        [
            (FLOAT, [3, 2, 8]),
            (FLOAT, [2, 8]),
            (FLOAT, [8]),
            *[(FLOAT, [2, 2])] * 2,
            (INT32, [3, 2]),
        ],
        [{"activation": "relu", "repeat_output": 1}, {"cell": "gru"}],
    ),
    "TftrtScatterElements": (
        [IMAGE, INDICES, IMAGE],
        [{"axis": 1, "reduction": "mean", "validate_indices": 0, "Tindices": "int32"}],
    ),
    "TftrtScatterNd": ([IMAGE, (INT32, [2, 1]), IMAGE], [{"reduction": "max", "T": "float32"}]),
    "TftrtSegmentReduce": (
        [IMAGE, (INT32, [2, 8]), IMAGE],
        [{"reduction": "min", "sizes": [-1], "like_axes": [1], "coordinates": 0}],
    ),
    "TftrtUnique": ([IMAGE], [{"sorted": 1, "size": 7, "fill_value": 0.0, "T": "float32"}]),
}


def as_fields(values: dict[str, serialization.Value]) -> bytes:
    parts = []
    for name, value in values.items():
        if isinstance(value, str):
            text = value.encode()[:255]  # Its length takes one byte.
            body = bytes([CHAR_FIELD, len(text)]) + text
        elif isinstance(value, float):
            body = struct.pack("<BBd", FLOAT64_FIELD, 1, value)
        else:
            items = [value] if isinstance(value, int) else value
            body = struct.pack(f"<BB{len(items)}i", INT32_FIELD, len(items), *items)
        parts.append(bytes([len(name)]) + name.encode() + body)
    return b"".join(parts)


def plugin_seeds() -> Iterator[bytes]:
    for number, (name, op) in enumerate(sorted(interface.ops().items())):
        inputs, attribute_sets = EXAMPLES.get(name, ([IMAGE] * len(op["inputs"]), []))
        hidden = [(kind, shape[1:] or shape) for kind, shape in inputs]
        outputs = [(INT32 if port["index"] else FLOAT, IMAGE[1][1:]) for port in op["outputs"]]
        ports = [n for kind, shape in hidden + outputs for n in (kind, 0, 0, len(shape), *shape)]
        unbatched = [i for i, port in enumerate(inputs) if port == BOUND]
        flavours = [
            (inputs, {"_deterministic": 1, "_zero_outputs": 0}),
            (hidden, {"_implicit_batch": 1, "_unbatched": unbatched, "_ports": ports}),
        ]
        for attributes, (shown, options) in itertools.product([{}, *attribute_sets], flavours):
            script = bytes(n for kind, shape in shown for n in (kind, len(shape), *shape))
            script = script.ljust(SCRIPT_SIZE, b"\2")
            values = attributes | options
            yield bytes([2 * number]) + script + serialization.serialize(name, values)
            yield bytes([2 * number + 1]) + script + as_fields(values)


def engine_file_seeds() -> Iterator[bytes]:
    for version in ("v1", "v2"):
        stored = (GOLDEN / version / "engine.bin").read_bytes()
        (size,) = struct.unpack_from("<Q", stored, 8)
        yield b"\0" + stored
        yield b"\1" + stored[60 : 60 + size]  # The recipe alone.


def cuda_op_seeds() -> Iterator[bytes]:
    for half, text in itertools.product((0, 1), (PROGRAM, re.sub("fill.*\n", "", PROGRAM))):
        yield bytes([half, 5, 3, 0, 2, 5, 3]).ljust(16, b"\2") + text.encode()


if __name__ == "__main__":
    for fuzzer, seeds in {
        "fuzz_plugins": plugin_seeds,
        "fuzz_engine_file": engine_file_seeds,
        "fuzz_cuda_op": cuda_op_seeds,
    }.items():
        folder = Path(sys.argv[1]) / fuzzer
        folder.mkdir(parents=True, exist_ok=True)
        for index, seed in enumerate(seeds()):
            (folder / f"seed-{index}").write_bytes(seed)
