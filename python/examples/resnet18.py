"""Converts ResNet-18, whose two pools are pool2d, to one engine that takes several image sizes.

python -m examples.resnet18 [--pytorch PYTHON]
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import tftrt_ops
from examples.resnet_model import ResNet18, find_weights, photograph

PHOTOGRAPHS = (
    ("chelsea", 224, 224),
    ("coffee", 200, 300),
    ("astronaut", 288, 288),
    ("rocket", 213, 320),
)


def ask_pytorch(python: str, weights: Path, images: dict[str, Any], work: Path) -> Any:
    np.savez(work / "images.npz", **images)
    script = Path(__file__).with_name("resnet18_pytorch.py")
    return json.loads(subprocess.check_output([python, script, weights, work / "images.npz"]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--weights", type=Path, help="model.safetensors; by default it is downloaded"
    )
    parser.add_argument(
        "--pytorch", metavar="PYTHON", help="a Python with torchvision, to compare with"
    )
    args = parser.parse_args()

    tf.config.experimental.enable_tensor_float_32_execution(False)  # As in PyTorch on a CPU.
    on_gpu = bool(tf.config.get_visible_devices("GPU"))
    weights = find_weights(args.weights)
    network = ResNet18(weights)
    images = {f"{name} {h}x{w}": photograph(name, h, w) for name, h, w in PHOTOGRAPHS}
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        tf.saved_model.save(network, str(work / "original"), network.__call__)
        extremes = [{"images": photograph("chelsea", side, side)} for side in (160, 320)]
        print(
            tftrt_ops.convert(work / "original", work / "converted", extremes, strict=on_gpu), "\n"
        )
        model = tftrt_ops.load(work / "converted", strict=on_gpu)
        expected = ask_pytorch(args.pytorch, weights, images, work) if args.pytorch else {}

        agreed = True
        for key, image in images.items():
            best = np.argsort(-model(images=image)["logits"][0])[:5].tolist()
            verdict = ""
            if expected:
                same = best == expected[key]["classes"]
                verdict = f"{'as' if same else 'NOT as'} in PyTorch ({expected[key]['name']})"
                agreed &= same
            print(f"{key:<20}{best!s:<28}{verdict}")
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main())
