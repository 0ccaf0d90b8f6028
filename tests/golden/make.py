"""Writes the golden files that are missing. Those that exist are never written again.

Run `python -m golden.make` from the tests folder, with Python 3.10, TensorRT and the release whose
files are wanted. A host with no GPU writes all but `built`, and a GPU host only that.
"""

import functools
import tempfile

import tensorflow as tf
from support import golden, registry

import tftrt_ops


def save(path, function, specs):
    named = {
        name: tf.TensorSpec(*(spec if isinstance(spec, tuple) else (spec,)), name=name)
        for name, spec in specs.items()
    }
    concrete = tf.function(function, autograph=False).get_concrete_function(**named)
    tf.saved_model.save(tf.Module(), str(path), concrete)
    return path


def convert(original, name, sample):
    if not (golden.FOLDER / name).exists():
        print(tftrt_ops.convert(original, golden.FOLDER / name, [sample(2), sample(4)]))


def main():
    plain = golden.FOLDER / "plain"
    if tf.config.get_visible_devices("GPU"):
        return convert(plain, "built", golden.sample)

    for op, fields in golden.FIELDS.items():
        for flavour in registry.FLAVOURS:
            file = golden.plugin_file(op, flavour)
            if not file.exists():
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(registry.create(op, fields, flavour).serialize())
    if not (file := golden.plugin_file("TftrtHostOp", "dynamic")).exists():
        from support import hosted

        file.write_bytes(hosted.dilation_plugin())
    if not plain.exists():
        specs = {"x": [None, 1, 4, 5], "indices": ([1, 1, 1, 5], tf.int64), "end": ([1], tf.int32)}
        save(plain, functools.partial(golden.network, tftrt_ops), specs)
    convert(plain, "converted", golden.sample)
    for path, options in {
        golden.DIRECT: {},
        golden.SPECIALIZED: {"specialize": {"x": (3, 4)}},
    }.items():
        if not path.exists():
            from support import whole_models  # Only a release with that backend can import it.

            with tempfile.TemporaryDirectory() as folder:
                print(whole_models.convert(whole_models.save_network(folder), path, **options))
    if not golden.CUDA_OP.exists():
        from support import cuda_ops

        save(
            golden.CUDA_OP,
            cuda_ops.stored_network,
            {"x": [None, 3], "ids": ([None, None], tf.int32)},
        )
    with tempfile.TemporaryDirectory() as folder:
        convert(
            save(folder, golden.stock_network, golden.STOCK_SPECS), "rewritten", golden.stock_sample
        )


if __name__ == "__main__":
    main()
