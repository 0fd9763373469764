"""Scores a quadratic model with the context's share computed once."""

import numpy as np

from fmfm_keras.models.structure import Structure
from fmfm_keras.runtime import tf
from fmfm_keras.serving.groups import FieldGroups, Sides
from fmfm_keras.serving.tables import stored
from fmfm_keras.tensor import Tensor


class FoldedContext:
    """For a context c and candidates z, the logit is a constant, plus z·(a vector), plus zᵀUz.

    Each side has one product, with its own block and those of the sides after it. So the context's gives both the
    constant and the vector.

    Args:
        context_first: Whether the first side is the context's, which has one row for each request.
    """

    def __init__(self, structure: Structure, sides: Sides, context_first: bool) -> None:
        self._structure, self._context_first = structure, context_first
        vectors = structure.linear_vectors()
        self._linear = [stored(np.concatenate([vectors[f] for f in side]).astype(np.float32)) for side in sides]
        self._matrices = [
            stored(
                np.hstack(
                    [structure.block(side, side) / 2, *(structure.block(side, later) for later in sides[i + 1 :])]
                )
            )
            for i, side in enumerate(sides)
        ]

    def __call__(self, groups: FieldGroups) -> Tensor:
        structure, logit = self._structure, tf.zeros(())
        sides = groups.by_side(structure.embedding)
        for i, (x, matrix, linear) in enumerate(zip(sides, self._matrices, self._linear)):
            own, *vectors = tf.split(product(x, matrix), [later.shape[2] for later in sides[i:]], 2)
            logit += dots(x, own + linear)
            for vector, later in zip(vectors, sides[i + 1 :]):
                is_context = self._context_first and i == 0
                logit += tf.matmul(vector, later, transpose_b=True)[:, 0] if is_context else dots(vector, later)
        if structure.feature_linear:
            for weights in groups.by_side(structure.feature_linear):
                logit += tf.reduce_sum(weights, 2)
        return logit


def product(x: Tensor, matrix: Tensor) -> Tensor:
    """`(requests, rows, n)` times `(n, m)`."""
    flat = tf.reshape(x, (-1, matrix.shape[0])) @ matrix
    return tf.reshape(flat, (tf.shape(x)[0], tf.shape(x)[1], matrix.shape[1]))


def dots(a: Tensor, b: Tensor) -> Tensor:
    return tf.reduce_sum(a * b, 2)
