"""Dropout and the penalty on looked-up rows, fused into one pass over memory each way."""

from collections.abc import Callable, Sequence

from fmfm_keras.core.tensorflow_only import as_graph
from fmfm_keras.runtime import tf
from fmfm_keras.tensor import Tensor

type Tensors = Sequence[Tensor]
type RowWeights = tuple[Tensor, Tensor]
"""A vector of weights for the penalty, and the place in it of each row."""

_STRIDE = 0x9E3779B1
_LONG_AXIS = 64  # numbers in a last axis that XLA loops over at full speed


def regularized(
    rows: Tensors, scales: Tensors, weights: Sequence[RowWeights], seeds: Tensor, rate: float
) -> tuple[Tensors, Tensor]:
    """Each of `rows` times its scale and a dropout mask, and the weighted sum of the rows' squares."""
    seeds = tf.cast(seeds, tf.uint32)
    replica = tf.distribute.get_replica_context()
    if replica and replica.num_replicas_in_sync > 1:  # they share the seeds, and each takes its part of one mask
        starts = replica.replica_id_in_sync_group * tf.stack([tf.size(x) for x in rows])
        seeds = seeds + tf.cast(starts, tf.uint32) * tf.constant(_STRIDE, tf.uint32)
    *outputs, penalty = _with_gradient(list(rows), list(scales), list(weights), seeds, rate)
    return outputs, penalty


@as_graph
def _with_gradient(
    rows: Tensors, scales: Tensors, weights: Sequence[RowWeights], seeds: Tensor, rate: float
) -> Tensors:
    @tf.custom_gradient
    def both(*rows: Tensor) -> tuple[Tensors, Callable[..., Tensors]]:
        outputs, looked_up, penalty = _fused_forward(rows, scales, weights, seeds, rate)

        def gradient(*upstream: Tensor) -> Tensors:
            dense = [tf.convert_to_tensor(part) for part in upstream]
            return list(map(_shaped_as, _fused_backward(dense, rows, scales, looked_up, seeds, rate), rows))

        return [*map(_shaped_as, outputs, rows), penalty], gradient

    return both(*rows)


def _forward(
    rows: Tensors, scales: Tensors, weights: Sequence[RowWeights], seeds: Tensor, rate: float
) -> tuple[Tensors, Tensors, Tensor]:
    looked_up = [tf.cast(tf.gather(*own), x.dtype) for x, own in zip(rows, weights)]
    outputs = [_flat(x * _gain(x, scale, seeds[i], rate)) for i, (x, scale) in enumerate(zip(rows, scales))]
    penalties = [tf.reduce_sum(tf.reduce_sum(x * x, -1) * weight) for x, weight in zip(rows, looked_up)]
    return outputs, looked_up, tf.add_n(penalties)


def _backward(
    upstream: Tensors, rows: Tensors, scales: Tensors, weights: Tensors, seeds: Tensor, rate: float
) -> Tensors:
    of_penalty = upstream[-1]
    return [
        _flat(upstream[i] * _gain(x, scale, seeds[i], rate) + x * (2 * of_penalty * weight)[..., None])
        for i, (x, scale, weight) in enumerate(zip(rows, scales, weights))
    ]


_fused_forward, _fused_backward = as_graph(_forward, fused=True), as_graph(_backward, fused=True)


def _gain(rows: Tensor, scale: Tensor, seed: Tensor, rate: float) -> Tensor:
    """What multiplies each number. The mask is a hash of the place, so the way back can make it again."""
    if not rate:
        return scale[..., None]
    places = tf.cast(tf.reshape(tf.range(tf.size(rows)), tf.shape(rows)), tf.uint32)
    bits = places * tf.constant(_STRIDE, tf.uint32) + seed
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):  # MurmurHash3's finaliser
        bits = tf.bitwise.bitwise_xor(bits, tf.bitwise.right_shift(bits, shift)) * tf.constant(factor, tf.uint32)
    is_kept = bits >= tf.constant(int(rate * 2**32), tf.uint32)
    return tf.cast(is_kept, rows.dtype) * (scale[..., None] / (1 - rate))


def _flat(x: Tensor) -> Tensor:
    """XLA loops over the shape of a result, and a short last axis makes that loop ten times slower."""
    if x.shape.rank == 3:  # keeping the first axis spares it a division for each number
        return tf.reshape(x, [tf.shape(x)[0], tf.shape(x)[1] * x.shape[2]])
    return x if x.shape[-1] >= _LONG_AXIS else tf.reshape(x, [-1])


def _shaped_as(x: Tensor, model: Tensor) -> Tensor:
    return tf.ensure_shape(tf.reshape(x, tf.shape(model)), model.shape)
