"""ResNet-18 with the published weights of timm/resnet18.a1_in1k, and photographs to feed it."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from safetensors.numpy import load_file
from skimage import data, transform

import tftrt_ops

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def find_weights(path: Path | None = None) -> Path:
    if path:
        return path
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))


def photograph(name: str, height: int, width: int) -> Any:
    """One of scikit-image's photographs, as a normalized batch of one."""
    resize: Any = transform.resize
    image = resize(getattr(data, name)(), (height, width), anti_aliasing=True)
    return ((image - MEAN) / STD)[None].astype(np.float32)


class ResNet18(tf.Module):  # type: ignore[misc]
    def __init__(self, weights: Path) -> None:
        super().__init__()
        self._weights = load_file(weights).__getitem__

    def max_pool(self, x: tf.Tensor) -> tf.Tensor:
        return tftrt_ops.pool2d(x, ksize=3, strides=2, paddings=1, data_format="NHWC")

    def average(self, x: tf.Tensor) -> tf.Tensor:
        return tftrt_ops.pool2d(x, ksize=1, adaptive=True, pooling_type="avg", data_format="NHWC")

    def _conv(self, x: tf.Tensor, conv: str, norm: str, stride: int) -> tf.Tensor:
        """A convolution with its batch normalization folded in, padded as PyTorch pads."""
        gamma, beta, mean, variance = (
            self._weights(f"{norm}.{name}")
            for name in ("weight", "bias", "running_mean", "running_var")
        )
        gain = gamma / np.sqrt(variance + 1e-5)
        kernel = self._weights(f"{conv}.weight").transpose(2, 3, 1, 0) * gain
        margin = len(kernel) // 2
        if stride > 1 and margin:
            x = tf.pad(x, [[0, 0], [margin, margin], [margin, margin], [0, 0]])
        x = tf.nn.conv2d(x, kernel, stride, "SAME" if stride == 1 else "VALID")
        return tf.nn.bias_add(x, beta - mean * gain)

    def features(self, images: tf.Tensor) -> tf.Tensor:
        x = self.max_pool(tf.nn.relu(self._conv(images, "conv1", "bn1", 2)))
        for layer in range(1, 5):
            for block in range(2):
                name, stride = f"layer{layer}.{block}", 2 if layer > 1 and block == 0 else 1
                y = tf.nn.relu(self._conv(x, f"{name}.conv1", f"{name}.bn1", stride))
                y = self._conv(y, f"{name}.conv2", f"{name}.bn2", 1)
                if stride > 1:
                    x = self._conv(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
                x = tf.nn.relu(x + y)
        return x

    def classify(self, features: tf.Tensor) -> tf.Tensor:
        return tf.reshape(features, [-1, 512]) @ self._weights("fc.weight").T + self._weights(
            "fc.bias"
        )

    @tf.function(input_signature=[tf.TensorSpec([None, None, None, 3], tf.float32, "images")])
    def __call__(self, images: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"logits": self.classify(self.average(self.features(images)))}
