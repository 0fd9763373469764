"""What only training does to looked-up rows: dropout, and the penalty."""

from collections.abc import Sequence

import keras
from keras import ops

from fmfm_keras.core import tensorflow_only
from fmfm_keras.embedding import fused_regularization as fused
from fmfm_keras.tensor import Tensor


def is_fused() -> bool:
    return tensorflow_only.can_fuse("fused noise")


def regularized(
    rows: Sequence[Tensor],
    scales: Sequence[Tensor],
    weights: Sequence[fused.RowWeights],
    rate: float,
    generator: keras.random.SeedGenerator,
    few_shapes: bool = True,
) -> tuple[Sequence[Tensor], Tensor]:
    """Each of `rows` times its scale and a dropout mask, and the weighted sum of the rows' squares."""
    if few_shapes and is_fused():
        return fused.regularized(
            rows, scales, weights, keras.random.randint((len(rows),), 0, 2**31 - 1, seed=generator), rate
        )
    penalties = [
        ops.sum(ops.sum(x * x, axis=-1) * ops.cast(ops.take(*own, axis=0), x.dtype)) for x, own in zip(rows, weights)
    ]
    outputs = [x * ops.expand_dims(scale, -1) for x, scale in zip(rows, scales)]
    return [keras.random.dropout(x, rate, seed=generator) if rate else x for x in outputs], sum(
        penalties[1:], penalties[0]
    )


def dropout(x: Tensor, rate: float, generator: keras.random.SeedGenerator) -> Tensor:
    if not is_fused():
        return keras.random.dropout(x, rate, seed=generator)
    return regularized([x], [ops.ones((), x.dtype)], [(ops.zeros((1,)), ops.zeros((), "int32"))], rate, generator)[0][0]
