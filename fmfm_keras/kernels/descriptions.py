"""What the kernels are told of a model and of a step. The dtypes are those of structured arrays."""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

type Record = Any
"""One row of a structured array. Numba gives its fields as attributes."""

MASKS = 1024  # an item's dropout mask is one of so many windows into a pool of random factors

READ = np.dtype(
    [
        ("field", np.int64),  # whose items are read
        ("size", np.int64),  # of its vocabulary
        ("width", np.int64),  # of a row
        ("table", np.int64),  # the address of the vocabulary's first row
        ("first_moment", np.int64),  # addresses, like that of the table
        ("second_moment", np.int64),
        ("penalty_weights", np.int64),  # the address of a weight for each id, or 0 where all are 1
        ("l2", np.float64),
        ("is_frozen", np.int64),
        ("output", np.int64),  # the address of a (batch, stride) output, or of its gradient
        ("stride", np.int64),
        ("column", np.int64),  # where the field begins in an example's output
        ("clears", np.int64),  # whether it is the first read into its output
        ("item_step", np.int64),  # 0 sums a list's items, times their values. A width lays them side by side.
        ("masks", np.int64),  # where the layer's dropout masks begin
    ]
)
"""One field of one table layer."""

UPDATE = np.dtype(
    [
        ("first_read", np.int64),  # the reads of a vocabulary follow one another, layer by layer
        ("fields", np.int64),
        ("layers", np.int64),
        ("part", np.int64),  # it updates the ids whose hash, modulo `parts`, is this
        ("parts", np.int64),  # a power of two
    ]
)
"""Some rows of one vocabulary. One thread owns them, so the threads do not change the result."""

BLOCK = np.dtype(
    [
        ("start", np.int64),  # where the block begins in `Shallow.dense`
        ("height", np.int64),
        ("width", np.int64),
        ("stride", np.int64),
        ("is_mirrored", np.int64),  # whether it is a panel of FmFM's symmetric matrix, below the diagonal
        ("left", np.int64),  # the address of a (batch, height) matrix
        ("left_stride", np.int64),
        ("right", np.int64),  # and of a (batch, width) one
        ("right_stride", np.int64),
        ("weights", np.int64),  # the address of its weights in the model's variable, where they follow one another
        ("first_moment", np.int64),
        ("second_moment", np.int64),
        ("count", np.int64),  # of those weights
        ("first_place", np.int64),  # where their places begin in `Shallow.places`
        ("l2", np.float64),
    ]
)
"""Some weights that are no table, laid out as a matrix whose gradient is leftᵀ · right."""

PROJECTION = np.dtype([(name, np.int64) for name in ("start", "vector_column", "size", "column", "width")])
"""A vector field: where its matrix begins in `Shallow.dense`, and its columns in `vectors` and in the embeddings."""


class PairTerm(IntEnum):
    FM = 0
    FFM = 1
    FMFM = 2


class Batch(NamedTuple):
    """`Items`, and the dropout of one step: a pool of factors, and a seed that picks each item's window into it."""

    starts: np.ndarray
    ids: np.ndarray
    values: np.ndarray
    singles: int
    masks: np.ndarray
    seed: int


class Adam(NamedTuple):
    """One step of Adam. With a `beta_1` of 0 the first moment is the gradient, and is not kept."""

    size: float
    beta_1: float
    beta_2: float
    epsilon: float


class Shallow(NamedTuple):
    """A model whose logit is a bias, linear terms and one pair term.

    Attributes:
        pair_term: A `PairTerm`.
        dim: The size of an embedding, for FM and FFM.
        width: Of all the embeddings side by side.
        partners: For FFM, the column of the vector that each vector is multiplied with, or else of some zeros.
        dense: The weights that are no tables: the bias, then the fields' linear weights, then FmFM's matrices as
            one symmetric `(width, width)` matrix, then the projections.
        places: Of the variables' numbers in `dense`.
        gradient: Of `dense`.
        keeps_inputs: Whether the gradient of any of those needs the embeddings.
        blas: The addresses of BLAS's routines.
    """

    pair_term: int
    dim: int
    width: int
    partners: np.ndarray
    projections: np.ndarray
    dense: np.ndarray
    places: np.ndarray
    gradient: np.ndarray
    keeps_inputs: bool
    blas: tuple[int, int]


class Buffers(NamedTuple):
    """A row for each example of a batch.

    Attributes:
        rows: The embeddings side by side, the sum of the features' linear weights, and zeros. Later their gradient.
        inputs: The embeddings once more, where `keeps_inputs`.
        weighted: Those times the error.
        vectors: The vector fields' numbers side by side.
        errors: The gradient of the batch's loss in the logit.
    """

    rows: np.ndarray
    inputs: np.ndarray
    weighted: np.ndarray
    vectors: np.ndarray
    ones: np.ndarray
    logits: np.ndarray
    losses: np.ndarray
    errors: np.ndarray
