"""Dropout and the penalty on looked-up rows, fused into one pass each way. Only training runs this."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from fmfm_keras.layers.base import Tensor
from fmfm_keras.layers.fusing import flat, fused, shaped_as

Tensors = Sequence[Tensor]
Penalties = Sequence[tuple[Tensor, Tensor]]
"""For each tensor of rows, a vector of weights and each row's place in it."""

_STRIDE = 0x9E3779B1


def mix(bits: Tensor) -> Tensor:
    """MurmurHash3's finaliser, on uint32."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = (bits ^ tf.bitwise.right_shift(bits, shift)) * tf.constant(factor, tf.uint32)
    return bits ^ tf.bitwise.right_shift(bits, 16)


def _gain(rows: Tensor, scale: Tensor, seed: Tensor, rate: float) -> Tensor:
    """What multiplies each number. The mask is a hash of the place, so the way back makes it again for free."""
    if not rate:
        return scale[..., None]
    places = tf.cast(tf.reshape(tf.range(tf.size(rows)), tf.shape(rows)), tf.uint32)
    kept = mix(places * tf.constant(_STRIDE, tf.uint32) + seed) >= tf.constant(int(rate * 2**32), tf.uint32)
    return tf.cast(kept, rows.dtype) * (scale[..., None] / (1 - rate))


@fused
def _forward(rows: Tensors, scales: Tensors, penalties: Penalties, seeds: Tensor, rate: float) -> tuple[Tensors, ...]:
    outputs = [flat(x * _gain(x, scale, seeds[i], rate)) for i, (x, scale) in enumerate(zip(rows, scales))]
    weights = [tf.cast(tf.gather(*penalty), x.dtype) for x, penalty in zip(rows, penalties)]
    return outputs, weights, tf.add_n([tf.reduce_sum(tf.reduce_sum(x * x, -1) * w) for x, w in zip(rows, weights)])


@fused
def _backward(
    upstream: Tensors, rows: Tensors, scales: Tensors, weights: Tensors, seeds: Tensor, rate: float
) -> Tensors:
    return [
        flat(upstream[i] * _gain(x, scale, seeds[i], rate) + x * (2 * upstream[-1] * w)[..., None])
        for i, (x, scale, w) in enumerate(zip(rows, scales, weights))
    ]


def draw_seeds(count: int, generator: keras.random.SeedGenerator) -> Tensor:
    return tf.cast(keras.random.randint((count,), 0, 2**31 - 1, seed=generator), tf.uint32)


def dropout(x: Tensor, rate: float, seed: Tensor) -> Tensor:
    """Several times as fast as Keras's, which draws a random number for each place."""
    return regularize([x], [tf.ones((), x.dtype)], [(tf.zeros(1), tf.constant(0))], seed, rate)[0][0]


def regularize(
    rows: Tensors, scales: Tensors, penalties: Penalties, seeds: Tensor, rate: float
) -> tuple[Tensors, Tensor]:
    """Each of `rows` times its `scales` and a dropout mask, and the weighted sum of the rows' squares."""
    replica = tf.distribute.get_replica_context()
    if replica and replica.num_replicas_in_sync > 1:  # they share the seeds, and each takes its part of one mask
        starts = replica.replica_id_in_sync_group * tf.stack([tf.size(x) for x in rows])
        seeds = seeds + tf.cast(starts, tf.uint32) * tf.constant(_STRIDE, tf.uint32)

    @tf.custom_gradient
    def both(*rows: Tensor) -> tuple[Tensors, Any]:
        outputs, weights, penalty = _forward(rows, scales, penalties, seeds, rate)

        def gradient(*upstream: Tensor) -> Tensors:
            upstream = tuple(map(tf.convert_to_tensor, upstream))
            return list(map(shaped_as, _backward(upstream, rows, scales, weights, seeds, rate), rows))

        return [*map(shaped_as, outputs, rows), penalty], gradient

    *outputs, penalty = both(*rows)
    return outputs, penalty
