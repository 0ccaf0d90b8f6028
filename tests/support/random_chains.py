"""Random chains of shape ops on tensors with free axes."""

import random

import tensorflow as tf

from tftrt_ops.compiler.emitting.examples import Example, floats


def size(rng, pool):
    """A positive size, from the shapes of earlier tensors."""
    x = rng.choice(pool)
    n = tf.shape(x)[rng.randrange(x.shape.rank)]
    return rng.choice([2, n + 1, n // 2 + 1, tf.maximum(n - 2, 1), n % 3 + 1, tf.minimum(n, 2) + 1])


def bound(rng, pool):
    return rng.choice([None, None, rng.randint(-4, 4), size(rng, pool), 2 - size(rng, pool)])


def step(rng, pool, masks):
    x = rng.choice(pool[-2:])
    rank, shape = x.shape.rank, tf.unstack(tf.shape(x))
    axis = rng.randrange(rank)

    def on_axis(item, other):
        return [item if i == axis else other for i in range(rank)]

    def sliced():
        part = slice(bound(rng, pool), bound(rng, pool), rng.choice([1, 1, 2, -1, -2]))
        return tf.concat([x[tuple(on_axis(part, slice(None)))], x], axis)

    def merged():
        wild = rng.choice([-1, tf.reduce_prod(shape[axis : axis + 2])])
        return tf.reshape(x, [*shape[:axis], wild, *shape[axis + 2 :]])

    def regrouped():
        n = size(rng, pool)
        whole = tf.pad(x, on_axis([0, -shape[axis] % n], [0, 0]))
        return tf.reshape(whole, [*shape[:axis], *rng.sample([-1, n], 2), *shape[axis + 1 :]])

    def masked():
        """It keeps the first entry, since the other steps need one."""
        others = [i for i in range(rank) if i != axis]
        mask = (tf.reduce_max(x, others) > rng.uniform(0, 3)) | (tf.range(shape[axis]) < 1)
        return tf.gather(x, tf.where(mask)[:, 0], axis=axis)

    steps = [
        sliced,
        sliced,
        merged,
        lambda: tf.reshape(x, rng.sample(shape, rank)),
        lambda: tf.transpose(x, rng.sample(range(rank), rank)),
        lambda: tf.tile(x, on_axis(tf.minimum(size(rng, pool), 2), 1)),
        lambda: tf.roll(x, size(rng, pool) - 3, axis),
        lambda: tf.gather(x, tf.range(size(rng, pool)) % shape[axis], axis=axis),
        lambda: x * tf.reduce_max(x, axis, keepdims=True) / 8 + tf.cast(shape[axis], tf.float32),
    ]
    if masks:
        steps += [masked] * 4
        steps += [
            lambda: x[
                tuple(
                    on_axis(
                        slice(None, tf.argmax(tf.reshape(x, [-1]), 0, tf.int32) + 1), slice(None)
                    )
                )
            ],
            lambda: x - tf.reduce_min(tf.reverse(x, [axis]), axis, keepdims=True),
        ]
    else:
        steps.append(lambda: tf.math.lgamma(tf.abs(tf.sin(x)) + 1) * 0 + x)  # It splits the engine.
    if rank < 5:
        steps += [regrouped, lambda: tf.expand_dims(x, axis), lambda: tf.stack([x, -x], axis)]
    return rng.choice(steps)()


def chain(seed, masks=False):
    """With `masks`, some sizes depend on data."""

    def function(*inputs):
        rng, pool = random.Random(seed), list(inputs)
        for _ in range(7):
            pool.append(step(rng, pool, masks))
        return pool[-3:]

    return Example(function, floats("k"), floats("n", 2, "m"), floats("j", 3))
