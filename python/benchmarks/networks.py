"""The models that are benchmarked, each with our ops and in stock TensorFlow ops."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from examples import detection, resnet_model

import tftrt_ops
from tftrt_ops import demo
from tftrt_ops.demo import network as digits


@dataclasses.dataclass
class Pair:
    ours: Any  # A tf.function with a signature.
    stock: Any
    samples: list[dict[str, Any]]
    root: Any = dataclasses.field(default_factory=tf.Module)  # Holds their variables.


def conv_stack(batch: int) -> Pair:
    random = np.random.default_rng(0)
    kernels = random.normal(0, 0.05, (8, 3, 3, 64, 64)).astype(np.float32)

    def build(add_one: Callable[[tf.Tensor], tf.Tensor]) -> Any:
        @tf.function(input_signature=[tf.TensorSpec([None, 56, 56, 64], tf.float32, "x")])
        def stack(x: tf.Tensor) -> dict[str, tf.Tensor]:
            for kernel in kernels:
                x = add_one(tf.nn.relu(tf.nn.conv2d(x, kernel, 1, "SAME")))
            return {"y": x}

        return stack

    sample = {"x": random.standard_normal((batch, 56, 56, 64), np.float32)}
    return Pair(build(tftrt_ops.increment), build(lambda x: x + 1), [sample])


class StockDigitsNetwork(digits.DigitsNetwork):
    def centre(self, x: tf.Tensor) -> tf.Tensor:
        return x - 0.5

    def aggregate(self, own: tf.Tensor, targets: Any, messages: tf.Tensor, how: str) -> tf.Tensor:
        count, by_edge = own.shape[1], tf.transpose(messages, [1, 0, 2])
        reduce = tf.math.unsorted_segment_max if how == "max" else tf.math.unsorted_segment_sum
        heard = tf.transpose(reduce(by_edge, targets, count), [1, 0, 2])
        voices = 1 + np.bincount(targets, minlength=count).astype(np.float32)[:, None]
        if how == "max":
            return tf.maximum(own, heard)
        return (own + heard) / voices if how == "mean" else own + heard


def graph_network() -> Pair:
    root, pixels = tf.Module(), demo.load_digits()[0]
    root.ours, root.stock = digits.DigitsNetwork(), StockDigitsNetwork()
    return Pair(
        root.ours.__call__,
        root.stock.__call__,
        [{"pixels": pixels[:n]} for n in (1, 32, 256)],
        root,
    )


class StockResNet18(resnet_model.ResNet18):
    def max_pool(self, x: tf.Tensor) -> tf.Tensor:
        # The windows lie one pixel off PyTorch's, but this is one TensorRT layer, with no Pad.
        return tf.nn.max_pool2d(x, 3, 2, "SAME")

    def average(self, x: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(x, [1, 2], keepdims=True)


def resnet18(weights: Path | None) -> Pair:
    root, path = tf.Module(), resnet_model.find_weights(weights)
    root.ours, root.stock = resnet_model.ResNet18(path), StockResNet18(path)
    image = resnet_model.photograph("chelsea", 224, 224)
    return Pair(
        root.ours.__call__,
        root.stock.__call__,
        [{"images": image.repeat(n, 0)} for n in (1, 32)],
        root,
    )


def post_processing(weights: Path | None) -> Pair:
    sample = detection.candidates(resnet_model.find_weights(weights))
    return Pair(detection.with_plugins, detection.with_stock_ops, [sample])


MODELS: dict[str, Callable[[Path | None], Pair]] = {
    "conv-1": lambda _: conv_stack(1),
    "conv-256": lambda _: conv_stack(256),
    "graph": lambda _: graph_network(),
    "detection": post_processing,
    "resnet18": resnet18,
}
