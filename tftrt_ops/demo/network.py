"""A graph network that reads 8x8 digits. Each pixel is a node, joined to its four neighbours."""

from typing import Any

import numpy as np
import tensorflow as tf

import tftrt_ops

SIDE, FEATURES, CLASSES = 8, 32, 10
NODES, REGIONS = SIDE * SIDE, SIDE * SIDE // 4
ROUNDS = ("add", "max", "mean")  # How each round of message passing gathers its messages.

_GRID = np.arange(NODES, dtype=np.int32).reshape(SIDE, SIDE)
_ONE_WAY = np.hstack(
    [[_GRID[:, :-1].ravel(), _GRID[:, 1:].ravel()], [_GRID[:-1].ravel(), _GRID[1:].ravel()]]
)
SENDERS, RECEIVERS = np.hstack([_ONE_WAY, _ONE_WAY[::-1]])
REGION_OF = (_GRID // SIDE // 2 * (SIDE // 2) + _GRID % SIDE // 2).ravel()  # Its 2x2 block.
CORNERS = _GRID[::2, ::2].ravel()


class DigitsNetwork(tf.Module):  # type: ignore[misc]
    def __init__(self, seed: int = 0) -> None:
        super().__init__()
        random = np.random.default_rng(seed)

        def weights(*shape: int, scale: float | None = None) -> tf.Variable:
            return tf.Variable(
                random.normal(0, scale or shape[0] ** -0.5, shape).astype(np.float32)
            )

        self.ink, self.place = weights(1, FEATURES), weights(NODES, FEATURES, scale=0.2)
        self.rounds = [weights(FEATURES, FEATURES) for _ in ROUNDS]
        self.readout = weights(REGIONS * FEATURES, CLASSES)

    def centre(self, x: tf.Tensor) -> tf.Tensor:
        return tftrt_ops.increment(x, -0.5)

    def aggregate(self, own: tf.Tensor, targets: Any, messages: tf.Tensor, how: str) -> tf.Tensor:
        # One index an edge: it broadcasts over the batch and the features.
        return tftrt_ops.scatter_elements(own, targets[None, :, None], messages, 1, how)

    def pass_messages(self, state: tf.Tensor, weights: tf.Variable, how: str) -> tf.Tensor:
        senders = tf.reshape(tf.gather(state, SENDERS, axis=1), [-1, FEATURES])
        messages = tf.reshape(tf.nn.relu(senders @ weights), [-1, len(SENDERS), FEATURES])
        return self.aggregate(state, RECEIVERS, messages, how)

    @tf.function(input_signature=[tf.TensorSpec([None, NODES], tf.float32, "pixels")])
    def __call__(self, pixels: tf.Tensor) -> dict[str, tf.Tensor]:
        ink = tf.reshape(pixels / 16, [-1, NODES, 1])
        state = self.centre(tf.nn.relu(ink * self.ink + self.place))
        for how, weights in zip(ROUNDS, self.rounds, strict=True):
            state = self.pass_messages(state, weights, how)
        regions = self.aggregate(tf.gather(state, CORNERS, axis=1), REGION_OF, state, "max")
        return {"logits": tf.reshape(regions, [-1, REGIONS * FEATURES]) @ self.readout}


def train(
    network: DigitsNetwork, pixels: Any, labels: Any, epochs: int = 12, batch: int = 32
) -> None:
    variables = network.trainable_variables
    steps = epochs * (len(pixels) // batch)
    optimizer = tf.keras.optimizers.Adam(tf.keras.optimizers.schedules.CosineDecay(0.01, steps))

    @tf.function
    def step(x: tf.Tensor, y: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(
                tf.nn.sparse_softmax_cross_entropy_with_logits(y, network(x)["logits"])
            )
        optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))

    random = np.random.default_rng(0)
    for _ in range(steps):
        chosen = random.choice(len(pixels), batch, replace=False)
        step(pixels[chosen], labels[chosen])
