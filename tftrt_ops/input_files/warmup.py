"""Reads TensorFlow Serving's warm-up records: a TFRecord file of PredictionLog messages.

The classes of those messages come only with tensorflow-serving-api, which pins TensorFlow's
release. So their few fields are taken by number.
"""

import shutil
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from google.protobuf import empty_pb2, message, unknown_fields
from numpy.typing import NDArray

from tftrt_ops.input_files import rules
from tftrt_ops.input_files.rules import Arrays
from tftrt_ops.model import files

HEADER_BYTES = 12  # A record's length in 8 bytes, and then the checksum of that.

_CLASSIFY, _REGRESS, _MULTI_INFERENCE, _PREDICT = 2, 3, 4, 6  # Of a PredictionLog.
_REQUEST, _INPUTS = 1, 2  # Of each of those, and of its request.
_KEY, _VALUE = 1, 2  # Of a map's entry.
_EXAMPLE_LIST, _EXAMPLES = 1, 1  # Of an Input, and of that list.


def is_header(start: bytes) -> bool:
    """Whether a file starts with a length under 4 GiB. Of the other formats only a small BMP has
    these four zeros, and it has two more."""
    return len(start) == HEADER_BYTES and start[4:8] == bytes(4) and start[8:10] != bytes(2)


def _fields(encoded: bytes, *path: int) -> list[bytes]:
    """The messages or strings that these field numbers lead to."""
    if not path:
        return [encoded]
    fields = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(encoded))
    inner = (f.data for f in fields if f.field_number == path[0] and isinstance(f.data, bytes))
    return [found for data in inner for found in _fields(data, *path[1:])]


def _records(file: IO[bytes]) -> Iterator[bytes]:
    import tensorflow as tf

    with files.scratch() as work:  # TensorFlow reads only from a path, and `file` may be a pipe.
        with open(work / "records", "wb") as copy:
            shutil.copyfileobj(file, copy)
        try:
            yield from tf.data.TFRecordDataset(str(work / "records")).as_numpy_iterator()
        except tf.errors.OpError:
            raise ValueError(
                "it starts as warm-up records do, but is cut short or damaged"
            ) from None


def _array(encoded: bytes, before: int, max_bytes: int) -> NDArray[Any]:
    """A TensorProto repeats its last value, so a few bytes can declare any size."""
    import tensorflow as tf
    from tensorflow.core.framework.tensor_pb2 import TensorProto

    tensor = TensorProto.FromString(encoded)
    try:
        dtype, shape = tf.as_dtype(tensor.dtype), tf.TensorShape(tensor.tensor_shape)
        rules.check_size(before + shape.num_elements() * (dtype.size or 8), max_bytes)
        array: NDArray[Any] = tf.make_ndarray(tensor)
    except TypeError:
        raise ValueError("a tensor has no usable type or shape") from None
    return array.astype(np.float32) if dtype == tf.bfloat16 else array


def _sample(record: bytes, before: int, max_bytes: int) -> Arrays:
    arrays: Arrays = {}
    for entry in _fields(record, _PREDICT, _REQUEST, _INPUTS):
        name, tensor = (b"".join(_fields(entry, field)) for field in (_KEY, _VALUE))
        arrays[name.decode()] = array = _array(tensor, before, max_bytes)
        before += array.nbytes
    for kind in (_CLASSIFY, _REGRESS, _MULTI_INFERENCE):
        if examples := _fields(record, kind, _REQUEST, _INPUTS, _EXAMPLE_LIST, _EXAMPLES):
            arrays[rules.UNNAMED] = np.array(examples, object)
    if not arrays:
        raise ValueError("it is not a PredictionLog with a request's tensors or a list of examples")
    return arrays


def read(file: IO[bytes], size: int, max_bytes: int) -> list[Arrays]:
    """A record that is repeated, as is usual for warming up, gives one sample."""
    rules.check_size(size, max_bytes)
    samples: dict[bytes, Arrays] = {}
    taken = 0
    for number, record in enumerate(list(_records(file)), start=1):
        if record not in samples:
            try:
                samples[record] = _sample(record, taken, max_bytes)
            except (ValueError, message.DecodeError) as error:
                raise ValueError(f"record {number}: {error}") from None
            taken += sum(array.nbytes for array in samples[record].values())
    return list(samples.values())
