"""Prints, as JSON, what a build needs to know about the installed TensorFlow."""

import importlib
import json
import os
import sys


def describe() -> dict[str, object]:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    sys.path += importlib.import_module("requirements").users_folders()  # It lies beside this.
    try:
        import tensorflow as tf
    except ImportError:
        sys.exit(f"{sys.executable} has no TensorFlow. Run: pip install 'tensorflow==2.17.*'")

    return {
        "version": tf.__version__,
        "include": tf.sysconfig.get_include(),
        "lib": tf.sysconfig.get_lib(),
        "defines": [flag[2:] for flag in tf.sysconfig.get_compile_flags() if flag.startswith("-D")],
        "tftrt": tf.__version__.startswith("2.17.")
        and bool(tf.sysconfig.get_build_info().get("is_tensorrt_build")),
    }


if __name__ == "__main__":
    print(json.dumps(describe()))
