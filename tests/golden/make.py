"""Writes the golden files that are missing. Those that exist are never written again.

Run it from the tests folder, with Python 3.10 and TensorRT, on a host with no GPU, so that the
converted model is tied to none: python -m golden.make
"""

import functools

import tensorflow as tf
from support import golden, models, registry

import tftrt_ops


def main():
    for op, fields in golden.FIELDS.items():
        for flavour in registry.FLAVOURS:
            file = golden.plugin_file(op, flavour)
            if not file.exists():
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(registry.create(op, fields, flavour).serialize())

    plain, converted = golden.FOLDER / "plain", golden.FOLDER / "converted"
    if not plain.exists():
        models.save(
            plain,
            functools.partial(golden.network, tftrt_ops),
            x=[None, 1, 4, 5],
            indices=([1, 1, 1, 5], tf.int64),
            end=([1], tf.int32),
        )
    if not converted.exists():
        print(tftrt_ops.convert(plain, converted, [golden.sample(1), golden.sample(4)]))


if __name__ == "__main__":
    main()
